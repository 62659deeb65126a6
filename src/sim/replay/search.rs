//! Finds the highest rate that passes a test.

/// How often the first guess may be doubled or halved.
const DOUBLINGS: usize = 6;
/// Narrows a factor of two to 1.1%.
const BISECTIONS: usize = 6;

#[derive(Debug, PartialEq)]
pub(super) enum Highest {
    At(f64),
    /// Even this, the lowest that was tried, failed.
    Below(f64),
    /// Even this, the highest that was tried, passed.
    Above(f64),
}

pub(super) fn highest(
    guess: f64,
    passes: impl Fn(f64) -> anyhow::Result<bool>,
) -> anyhow::Result<Highest> {
    let (is_above, mut rate) = (passes(guess)?, guess);
    for _ in 0..DOUBLINGS {
        let next = rate * if is_above { 2.0 } else { 0.5 };
        if passes(next)? != is_above {
            let (mut low, mut high) = (rate.min(next), rate.max(next));
            for _ in 0..BISECTIONS {
                let middle = (low * high).sqrt();
                *(if passes(middle)? { &mut low } else { &mut high }) = middle;
            }
            return Ok(Highest::At(low));
        }
        rate = next;
    }
    Ok(if is_above { Highest::Above(rate) } else { Highest::Below(rate) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_far_from_the_guess_is_found_and_a_bound_is_no_result() {
        let search = |limit: f64| highest(1.0, |rate| Ok(rate <= limit)).unwrap();
        for limit in [0.02, 0.7, 1.0, 9.0, 60.0] {
            let found = search(limit);
            assert!(
                matches!(found, Highest::At(it) if it <= limit && it > limit / 1.011),
                "{found:?}"
            );
        }
        assert_eq!([0.0, 99.0].map(search), [Highest::Below(1.0 / 64.0), Highest::Above(64.0)]);
    }
}
