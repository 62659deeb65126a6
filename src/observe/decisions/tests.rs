use serde_json::{Value, json};

use super::*;
use crate::pool::fixtures::{endpoint, labelled, leases, measured, pool};
use crate::schedule::fixtures::scheduler;
use crate::schedule::{Note, Request, Scheduler, Subset, Trace};

/// Picks as the router does, and leaves the record open.
fn send(decisions: &Arc<Decisions>, scheduler: &Scheduler, id: &str, status: u16) -> Entry {
    let headers = &[("x-request-id", id)].into_iter().collect();
    let (request, mut trace) = (Request { headers, ..Request::default() }, Trace::with_notes());
    let entry = decisions.open(&request, None, Instant::now());
    let pick = scheduler.pick(request, &mut trace).unwrap();
    entry.update(|record| {
        record.attempted(Attempt { notes: trace.notes.unwrap(), ..Attempt::default() });
        record.sent_to(pick.primary.lease.endpoint());
        record.answered(status);
    });
    entry
}

fn round(scheduler: &Scheduler) -> Value {
    let decisions = Arc::default();
    send(&decisions, scheduler, "x", 200);
    json!(decisions.find("x").unwrap().rounds[0])
}

fn ports(pods: &Value, pointer: &str) -> Vec<u16> {
    let port = |it: &Value| {
        it.pointer(pointer).unwrap().as_str().unwrap()["127.0.0.1:".len()..].parse().unwrap()
    };
    pods.as_array().unwrap().iter().map(port).collect()
}

#[test]
fn each_scorer_shows_its_input_and_score_for_the_leaders() {
    let pool = measured(&[
        (8.0, 1.0, 0.5),
        (6.0, 1.0, 0.5),
        (0.0, 1.0, 0.25),
        (4.0, 1.0, 0.5),
        (2.0, 1.0, 0.75),
    ]);
    let plugins =
        "{type: queue-scorer}, {type: lora-affinity-scorer}, {type: kv-cache-utilization-scorer}";
    let round = round(&scheduler(&pool, plugins));
    assert_eq!(ports(&round["leaders"], "/pod/address"), [3, 4, 5, 2]);
    assert_eq!(round["leaders"][0]["total"], 1.75);
    let expected = json!([
        {"name": "queue-scorer", "weight": 1.0, "input": "waiting requests", "inputs": [0.0, 4.0, 2.0, 6.0], "scores": [1.0, 0.5, 0.75, 0.25]},
        {"name": "lora-affinity-scorer", "weight": 1.0, "input": null, "inputs": [null, null, null, null], "scores": [0.0, 0.0, 0.0, 0.0]},
        {"name": "kv-cache-utilization-scorer", "weight": 1.0, "input": "cache use", "inputs": [0.25, 0.5, 0.75, 0.5], "scores": [0.75, 0.5, 0.25, 0.5]},
    ]);
    assert_eq!(round["scorers"], expected);
}

#[test]
fn health_and_each_filter_show_what_they_removed_in_the_run_that_counted() {
    let pool = labelled(&["{gpu: a}", "{gpu: b}", "{gpu: c}", "{gpu: c}", "{gpu: c}", "{gpu: c}"]);
    let first = Subset::of(endpoint(&pool, 1).address());
    for fingerprint in (0..5).map(Some) {
        let request = Request { subset: Some(&first), fingerprint, ..Request::default() };
        scheduler(&pool, "").try_pick(request).unwrap().respond(500);
    }
    let removals = |gpu| {
        let filter = format!(
            "{{name: gpu, type: label-selector-filter, parameters: {{matchLabels: {{gpu: {gpu}}}}}}}"
        );
        let describe =
            |it: &Value| json!([it["name"], it["removed"], ports(&it["pods"], "/address")]);
        round(&scheduler(&pool, &filter))["filters"]
            .as_array()
            .unwrap()
            .iter()
            .map(describe)
            .collect::<Value>()
    };
    assert_eq!(removals("b"), json!([["health", 1, [1]], ["gpu", 4, [3, 4, 5]]]));
    assert_eq!(removals("a"), json!([["gpu", 5, [2, 3, 4]]]));
}

#[test]
fn successes_push_out_only_successes_and_no_open_record() {
    let (decisions, scheduler) = (Arc::default(), scheduler(&pool(2), ""));
    let _open = send(&decisions, &scheduler, "open", 200);
    for (id, status) in [("old", 200), ("bad", 500), ("twice", 500), ("twice", 404)] {
        send(&decisions, &scheduler, id, status);
    }
    (0..KEPT).for_each(|it| drop(send(&decisions, &scheduler, &it.to_string(), 200)));
    let status = |id| decisions.find(id).and_then(|it| it.status);
    assert_eq!(
        ["open", "old", "bad", "twice", "0"].map(status),
        [Some(200), None, Some(500), Some(404), Some(200)]
    );
    let ids = |only_failed| {
        decisions.latest(2, only_failed).into_iter().map(|it| it.id).collect::<Vec<_>>()
    };
    assert_eq!([ids(false), ids(true)], [["2047", "2046"], ["twice", "twice"]]);
}

#[test]
fn the_rings_memory_depends_on_neither_the_pool_nor_the_client() {
    let bytes = |pods: usize, id: &str| {
        let pool = labelled(&["{gpu: a}", "{gpu: b}"].repeat(pods / 2));
        let _busy = leases(&pool, 1, "", 2);
        let filter = "{type: label-selector-filter, parameters: {matchLabels: {gpu: a}}}, {type: inflight-requests-scorer}";
        let (decisions, scheduler) = (Arc::default(), scheduler(&pool, filter));
        let references = || pool.members().endpoints().iter().map(Arc::strong_count).sum::<usize>();
        let before = references();
        (0..KEPT + 9).for_each(|_| drop(send(&decisions, &scheduler, id, 200)));
        assert_eq!(references(), before, "a record keeps a pod alive");
        let size = |Record { texts, attempt: Attempt { notes, .. }, .. }: &Record| {
            size_of::<Record>()
                + texts.heap_bytes()
                + notes.texts.heap_bytes()
                + notes.list.capacity() * size_of::<Note>()
        };
        decisions.state.lock().succeeded.iter().map(|(_, it)| size(it)).sum::<usize>()
    };
    let small = bytes(8, "x");
    // Only the pods' names are longer.
    assert!(bytes(1000, "x") < small + small / 100);
    assert!(small < KEPT * 2000, "{small}");
    assert!(bytes(8, &"é".repeat(30_000)) < small + KEPT * 512);
}
