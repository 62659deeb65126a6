//! Plugins that rate the candidates.

mod inflight_requests;

pub use inflight_requests::InflightRequests;
