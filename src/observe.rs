//! What operators see: Prometheus metrics, gRPC health, decision records, spans and the admin API.

pub(crate) mod admin;
pub(crate) mod advice;
mod buckets;
mod decisions;
mod flow_metrics;
pub(crate) mod health;
mod label_sets;
pub(crate) mod metrics;
mod pick_metrics;
mod pool_metrics;
mod raised;
mod readiness;
mod request_metrics;
mod series;
pub(crate) mod spans;
mod stream_metrics;
mod tally;

pub(crate) use decisions::{
    Attempt, ConfigHash, Decisions, Entry, Explanation, KEPT, Record, Refused, Round,
};
pub(crate) use flow_metrics::{Flow, FlowMetrics};
pub(crate) use raised::Raised;
pub(crate) use readiness::{FIRST_LIST, Readiness};
pub(crate) use request_metrics::{Names, RequestMetrics};
pub(crate) use series::ErrorCode;
pub(crate) use stream_metrics::StreamMeter;
pub(crate) use tally::{Sent, Tally};
