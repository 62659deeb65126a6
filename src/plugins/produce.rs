//! Plugins that supply what others read. Each is made with its defaults when it is needed.

mod approx_prefix;
mod inflight_load;
mod precise_prefix;
mod render;
mod tokens;

pub use approx_prefix::ApproxPrefix;
pub use inflight_load::InflightLoad;
pub use precise_prefix::PrecisePrefix;
pub use tokens::{TokenParameters, TokenProducer};
