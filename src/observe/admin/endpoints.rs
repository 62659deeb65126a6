//! `/api/endpoints`: the counts at one instant.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::pool::{EndpointReport, Pool};

/// Its `endpoints` are in the order of `report`.
pub(super) fn describe(identity: &Value, pool: &Pool, report: &[EndpointReport]) -> Value {
    let has_store = pool.journal().is_some();
    let mut totals = BTreeMap::<&str, u32>::new();
    let mut rows = Vec::new();
    for row in report {
        let busy = row.models.iter().filter(|(_, count)| **count > 0);
        let models: BTreeMap<_, _> = busy.map(|(model, count)| (&**model, *count)).collect();
        for (model, count) in &models {
            *totals.entry(model).or_default() += count;
        }
        let (ejection, change) = row.endpoint.health();
        let cause = ejection.or(change.map(|(_, cause)| cause)).map(|it| it.to_string());
        let age = change.map(|(at, _)| crate::clock::now().saturating_sub(at).as_secs());
        rows.push(json!({
            "name": row.endpoint.name(),
            "namespace": row.endpoint.namespace(),
            "address": row.endpoint.destination(),
            "labels": row.endpoint.labels(),
            "serves": row.endpoint.models(),
            "engine": row.endpoint.snapshot().map(|it| json!({"waiting": it.waiting, "running": it.running, "cacheUse": it.cache_use})),
            "state": row.state,
            "health": {"state": row.standing, "cause": cause, "seconds": age},
            "inflight": row.inflight(),
            "otherReplicas": has_store.then(|| row.endpoint.inflight_elsewhere()),
            "unseen": row.endpoint.unseen(),
            "models": models,
        }));
    }
    json!({"pool": identity, "endpoints": rows, "models": totals})
}
