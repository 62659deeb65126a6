//! Walks the top level of a JSON object, skipping over its values at memory speed.
//!
//! Only the structure is checked. Whether the request is valid is for the engine to say.

use memchr::memchr;

/// Calls `visit` with the raw bytes of each key and value. `None` if `body` is not one object.
pub(super) fn for_each_member<'a>(
    body: &'a [u8],
    mut visit: impl FnMut(&'a [u8], &'a [u8]),
) -> Option<()> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let mut rest = after(b'{', body)?;
    if !rest.starts_with(b"}") {
        loop {
            let (key, tail) = rest.split_at(string_length(rest)?);
            let tail = after(b':', tail)?;
            let (value, tail) = tail.split_at(value_length(tail)?);
            visit(key, value);
            match after(b',', tail) {
                Some(next) => rest = next,
                None => break rest = tail,
            }
        }
    }
    after(b'}', rest)?.is_empty().then_some(())
}

/// Whether `raw`, a JSON string with its quotes, spells `text`.
pub(super) fn is_string(raw: &[u8], text: &str) -> bool {
    if raw.contains(&b'\\') {
        raw.len() <= text.len() * 6 + 2
            && serde_json::from_slice::<String>(raw).is_ok_and(|it| it == text)
    } else {
        raw.get(1..raw.len() - 1) == Some(text.as_bytes())
    }
}

/// What follows `token`, without the white space on either side of it.
fn after(token: u8, bytes: &[u8]) -> Option<&[u8]> {
    bytes.trim_ascii_start().strip_prefix(&[token]).map(<[u8]>::trim_ascii_start)
}

fn value_length(bytes: &[u8]) -> Option<usize> {
    match bytes.first()? {
        b'"' => string_length(bytes),
        b'{' | b'[' => container_length(bytes),
        _ => bytes
            .iter()
            .position(|byte| matches!(byte, b',' | b'}') || byte.is_ascii_whitespace())
            .filter(|&it| it > 0),
    }
}

fn container_length(bytes: &[u8]) -> Option<usize> {
    let (mut at, mut depth) = (0, 0usize);
    loop {
        match bytes.get(at)? {
            b'"' => at += string_length(&bytes[at..])? - 1,
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth == 1 => return Some(at + 1),
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
}

/// The length of the string that `bytes` starts with, quotes included.
fn string_length(bytes: &[u8]) -> Option<usize> {
    if !bytes.starts_with(b"\"") {
        return None;
    }
    let mut at = 1;
    loop {
        let quote = at + memchr(b'"', &bytes[at..])?;
        let backslashes = bytes[..quote].iter().rev().take_while(|&&byte| byte == b'\\').count();
        at = quote + 1;
        if backslashes % 2 == 0 {
            return Some(at);
        }
        at = skip_escaped_quotes(bytes, at);
    }
}

/// Moves `at`, which is 2 or more, past the blocks that cannot end a string.
///
/// Prompts that hold code or JSON are full of `\"`, and stopping at each is what a scan would cost.
/// This is written without branches so that it compiles to vector instructions.
fn skip_escaped_quotes(bytes: &[u8], mut at: usize) -> usize {
    const BLOCK: usize = 64;
    while let Some(window) = bytes[at - 2..].first_chunk::<{ BLOCK + 2 }>() {
        let mut may_end = false;
        for index in 0..BLOCK {
            let escaped = (window[index] != b'\\') & (window[index + 1] == b'\\');
            may_end |= (window[index + 2] == b'"') & !escaped;
        }
        if may_end {
            break;
        }
        at += BLOCK;
    }
    at
}
