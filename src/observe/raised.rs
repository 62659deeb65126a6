//! A gauge's count, owned by the thing that it counts.

use prometheus::IntGauge;

/// Keeps a gauge one higher for as long as it lives, so cancellation cannot leave it raised.
pub(crate) struct Raised(IntGauge);

impl Raised {
    pub(crate) fn new(gauge: &IntGauge) -> Self {
        gauge.inc();
        Self(gauge.clone())
    }
}

impl Drop for Raised {
    fn drop(&mut self) {
        self.0.dec();
    }
}
