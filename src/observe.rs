//! What operators see: Prometheus metrics, gRPC health and the admin API.

pub(crate) mod admin;
pub(crate) mod health;
pub(crate) mod metrics;
mod model_labels;
mod pool_metrics;
mod raised;
mod request_metrics;

pub(crate) use raised::Raised;
pub(crate) use request_metrics::{ErrorCode, RequestMetrics};
