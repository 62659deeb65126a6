//! What `/metrics` says of the store.

use prometheus::{
    IntCounter, IntGauge, Registry, register_int_counter_vec_with_registry as counter_vec,
    register_int_counter_with_registry as counter, register_int_gauge_with_registry as gauge,
};

pub(super) struct Metrics {
    pub(super) is_up: IntGauge,
    pub(super) replicas: IntGauge,
    pub(super) elsewhere: IntGauge,
    pub(super) sent: IntCounter,
    pub(super) received: IntCounter,
    pub(super) skipped: IntCounter,
}

impl Metrics {
    pub(super) fn register(registry: &Registry) -> prometheus::Result<Self> {
        let bytes = counter_vec!(
            "podpick_store_bytes_total",
            "The size of the records exchanged with the store.",
            &["direction"],
            registry
        )?;
        Ok(Self {
            is_up: gauge!(
                "podpick_store_up",
                "0 while routing goes by this replica's state alone.",
                registry
            )?,
            replicas: gauge!(
                "podpick_replicas",
                "Replicas whose load is counted, this one included.",
                registry
            )?,
            elsewhere: gauge!(
                "podpick_other_replicas_requests",
                "Requests in flight that other replicas have sent.",
                registry
            )?,
            sent: bytes.with_label_values(&["sent"]),
            received: bytes.with_label_values(&["received"]),
            skipped: counter!(
                "podpick_store_skipped_records_total",
                "Records of another version, or that cannot be read.",
                registry
            )?,
        })
    }
}
