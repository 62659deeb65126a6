//! Reads the token ids in a JSON array.

const EACH_BYTE: u64 = u64::MAX / 255;

/// Each run of digits is one. A number that is too large wraps.
pub(super) fn read(mut array: &[u8]) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        array = &array[array.iter().position(u8::is_ascii_digit)?..];
        let (id, length) = short_number(array).unwrap_or_else(|| any_number(array));
        array = array.get(length + 1..).unwrap_or_default();
        Some(id)
    })
}

fn any_number(text: &[u8]) -> (u32, usize) {
    let digits = text.iter().take_while(|it| it.is_ascii_digit());
    digits.fold((0u32, 0), |(id, length), digit| {
        (id.wrapping_mul(10).wrapping_add(u32::from(digit - b'0')), length + 1)
    })
}

/// The same for 1 to 7 digits, as one word. A loop would mispredict the end of each id.
fn short_number(text: &[u8]) -> Option<(u32, usize)> {
    let digits = u64::from_le_bytes(*text.first_chunk()?) ^ (EACH_BYTE * u64::from(b'0'));
    let over_nine = (digits.wrapping_add(EACH_BYTE * 0x76) | digits) & (EACH_BYTE * 0x80);
    let length = Some(over_nine.trailing_zeros() / 8).filter(|it| (1..8).contains(it))?;
    let digits = digits << (64 - 8 * length);
    let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    Some(((fours.wrapping_mul(10_000 << 32 | 1) >> 32) as u32, length as usize))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn ids_of_any_length_are_read_whatever_stands_between(
            ids in prop::collection::vec((any::<u32>(), 0..32u32), 0..20),
            between in "[^0-9]{1,3}",
        ) {
            let ids: Vec<_> = ids.into_iter().map(|(id, shift)| id >> shift).collect();
            let text = ids.iter().map(u32::to_string).collect::<Vec<_>>().join(&between);
            prop_assert_eq!(super::read(format!("[{text}]").as_bytes()).collect::<Vec<_>>(), ids);
        }
    }
}
