//! A rate that forgets.

use std::time::Duration;

/// What is added each second, on average over about the last `SECONDS`.
#[derive(Debug, Default)]
pub(super) struct Recent<const SECONDS: u32> {
    rate: f64,
    at: Duration,
}

impl<const SECONDS: u32> Recent<SECONDS> {
    pub(super) fn rate(&self, now: Duration) -> f64 {
        let age = now.saturating_sub(self.at).as_secs_f64() / f64::from(SECONDS);
        // Near enough to e^age, and cheaper: a pick reads this for every pod.
        self.rate / (1.0 + age + 0.5 * age * age)
    }

    pub(super) fn add(&mut self, amount: f64, now: Duration) {
        (self.rate, self.at) = (self.rate(now) + amount / f64::from(SECONDS), self.at.max(now));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_settles_on_a_steady_rate_and_then_fades() {
        let mut recent = Recent::<10>::default();
        (0..=1000).for_each(|tenth| recent.add(0.3, Duration::from_millis(100 * tenth)));
        let at = |seconds| (recent.rate(Duration::from_secs(seconds)) * 10.0).round();
        assert_eq!([100, 110, 300].map(at), [30.0, 12.0, 0.0]);
    }
}
