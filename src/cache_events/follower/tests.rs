use parking_lot::Mutex;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::config::tests::load;
use crate::pool::fixtures::{address, endpoint, pool};
use crate::prefix::Tokens;
use crate::schedule::{Request, Scheduler, Subset, Trace};

struct Case {
    scheduler: Scheduler,
    subscription: Subscription,
    faults: Mutex<Vec<Outcome>>,
}

const PROMPT: [u32; 8] = [1, 2, 3, 4, 5, 6, 7, 8];

impl Case {
    fn new(parameters: &str) -> Self {
        let mut config = load(&format!(
            "plugins:
- {{type: precise-prefix-cache-producer, parameters: {{kvEventsConfig: {{zmqEndpoint: 'tcp://*:1'}}, {parameters}}}}}
- type: prefix-cache-scorer"
        ))
        .unwrap();
        let scheduler = Scheduler { pool: pool(2), plan: config.plan };
        Self { scheduler, subscription: config.subscriptions.remove(0), faults: Mutex::default() }
    }

    /// Runs `test` with a follower of the first pod. Returns what it counted besides successes.
    fn run(&self, test: impl FnOnce(&mut Follower<'_>)) -> Vec<Outcome> {
        let count = |it| self.faults.lock().extend((it != Outcome::Applied).then_some(it));
        let pod = endpoint(&self.scheduler.pool, 1).id();
        test(&mut Follower::new(&self.subscription, pod, &count));
        assert_eq!(self.subscription.exact.size(), 0);
        self.faults.lock().clone()
    }

    fn with<T>(&self, model: &str, salt: &str, ids: &[u32], act: impl Fn(Request<'_>) -> T) -> T {
        let (mut tokens, request) = (Tokens::keeping(99), Request { model, ..Default::default() });
        tokens.push_ids(ids.iter().copied());
        tokens.are_real = true;
        act(Request {
            prompt: &self.scheduler.prepare(&request, &tokens, salt.as_bytes()),
            ..request
        })
    }

    fn score_of(&self, model: &str, salt: &str, ids: &[u32]) -> f64 {
        self.with(model, salt, ids, |request| self.scheduler.scores(request)[0])
    }

    fn score(&self) -> f64 {
        self.score_of("base", "", &PROMPT)
    }

    fn send(&self) -> crate::schedule::Pick {
        let subset = Subset::of(address(1));
        self.with("base", "", &PROMPT, |request| {
            let request = Request { subset: Some(&subset), ..request };
            self.scheduler.pick(request, &mut Trace::default()).unwrap()
        })
    }
}

impl Follower<'_> {
    fn live(&mut self, number: u64, events: Value) {
        self.announce(number);
        self.take(number, &rmp_serde::to_vec(&json!([1.5, events, 0])).unwrap());
    }
}

fn whole() -> Value {
    json!(["BlockStored", [-1, 2, 3, 4], null, PROMPT, 2, null])
}

#[test]
fn arrays_and_maps_are_read_with_fields_that_are_missing_or_new() {
    let case = Case::new("");
    let faults = case.run(|pod| {
        pod.live(0, json!([["BlockStored", [-1], null, [1, 2], 2], ["Novel", {"a": 1}]]));
        assert_eq!(case.score(), 0.25);
        let next = json!({"type": "BlockStored", "block_hashes": [2, 3], "parent_block_hash": u64::MAX,
            "token_ids": [3, 4, 5, 6], "block_size": 2, "medium": "GPU", "novel": [1]});
        pod.live(1, json!([next]));
        assert_eq!(case.score(), 0.75);
        pod.live(2, json!([["BlockRemoved", [2], "GPU", null, null, null, "novel"]]));
        assert_eq!(case.score(), 0.25);
        pod.live(3, json!([["AllBlocksCleared"]]));
        assert_eq!(case.score(), 0.0);
    });
    assert_eq!(faults, []);
}

#[test]
fn a_copy_in_cpu_memory_counts_for_less_and_a_report_of_reuse_for_nothing() {
    let case = Case::new("");
    case.run(|pod| {
        pod.live(0, json!([whole(), whole(), ["BlockStored", [-1, 2], null, [], 0, null, "CPU"]]));
        pod.live(1, json!([["BlockRemoved", [-1, 2, 3, 4]]]));
        assert_eq!(case.score(), 0.25, "two blocks at 0.8 round down to one");
    });
}

#[test]
fn removals_keep_their_medium_and_their_place_in_a_batch() {
    let case = Case::new("");
    case.run(|pod| {
        let removed = |hash: i64, medium: &str| json!(["BlockRemoved", [hash], medium]);
        pod.live(0, json!([whole(), removed(4, "GPU"), removed(3, "GPU"), removed(2, "CPU")]));
        assert_eq!(case.score(), 0.5);
        pod.live(1, json!([removed(2, "GPU"), removed(-1, "GPU"), whole(), removed(4, "GPU")]));
        assert_eq!(case.score(), 0.75);
    });
}

#[test]
fn adapters_salts_and_media_tell_blocks_apart() {
    let case = Case::new("");
    case.run(|pod| {
        let keys = json!([["tuned", "pepper"], ["tuned", ["cat", 1]]]);
        pod.live(
            0,
            json!([["BlockStored", [1, 2], null, [1, 2, 3, 0], 2, 7, "GPU", "tuned", keys]]),
        );
        let with = |medium: &[u8]| [1, 2, 3, medium_token(medium)];
        assert_eq!(case.score_of("tuned", r#""p\u0065pper""#, &with(b"cat")), 1.0);
        assert_eq!(case.score_of("tuned", r#""pepper""#, &with(b"dog")), 0.5);
        assert_eq!(case.score_of("tuned", "", &with(b"cat")), 0.0);
        assert_eq!(case.score_of("base", r#""pepper""#, &with(b"cat")), 0.0);
    });
}

#[test]
fn a_sliding_window_s_evictions_are_not_the_prefix_s() {
    let case = Case::new("");
    case.run(|pod| {
        let group = |number, kind| {
            json!(["BlockStored", [1], null, [1, 2], 2, null, null, null, null, number, kind])
        };
        pod.live(0, json!([group(0, "full_attention"), group(1, "sliding_window")]));
        pod.live(1, json!([["BlockRemoved", [1], null, 1]]));
        assert_eq!(case.score(), 0.25);
        pod.live(2, json!([["BlockRemoved", [1], null, 0]]));
        assert_eq!(case.score(), 0.0);
    });
}

#[test]
fn a_gap_a_restart_or_a_bad_batch_leaves_no_stale_block() {
    for (number, events, fault) in [
        (3, json!([]), Outcome::Gap),
        (0, json!([]), Outcome::Restart),
        (2, json!([["BlockRemoved", "x"]]), Outcome::Malformed),
    ] {
        let case = Case::new("");
        let faults = case.run(|pod| {
            pod.live(0, json!([]));
            pod.live(1, json!([whole()]));
            assert_eq!(case.score(), 1.0);
            pod.live(number, events);
            assert_eq!(case.score(), 0.0);
            pod.live(number + 1, json!([whole()]));
            assert_eq!(case.score(), 1.0);
        });
        assert_eq!(faults, [fault]);
    }
}

#[test]
fn the_estimate_stands_in_until_the_blocks_that_were_missed_have_gone() {
    let case = Case::new("");
    drop(case.send());
    assert_eq!(case.score_of("base", "", &[PROMPT; 8].concat()), 0.0);
    let faults = case.run(|pod| {
        pod.live(500, json!([["BlockStored", [9], 8, [7, 7], 2]]));
        assert_eq!(case.score(), 1.0);
        pod.live(501, json!([["BlockStored", [7], null, [7, 7], 2], ["BlockRemoved", [7]]]));
        assert_eq!(case.score(), 0.0);
    });
    assert_eq!(faults, [Outcome::Orphaned]);
}

#[test]
fn speculation_counts_a_running_request_s_prompt() {
    for (parameters, while_running) in [("", 0.0), ("speculativeIndexing: true", 1.0)] {
        let case = Case::new(parameters);
        case.run(|pod| {
            pod.live(0, json!([["BlockStored", [7], null, [7, 7], 2]]));
            let running = case.send();
            assert_eq!(case.score(), while_running);
            drop(running);
            assert_eq!(case.score(), 0.0);
        });
    }
}

#[test]
fn blocks_past_the_budget_are_left_out() {
    let case = Case::new("maxBytes: 700");
    let faults = case.run(|pod| {
        pod.live(0, json!([whole()]));
        assert_eq!((case.subscription.exact.size(), case.score()), (3, 0.75));
    });
    assert_eq!(faults, [Outcome::OverBudget]);
}

#[test]
fn nesting_past_the_limit_is_malformed() {
    let nested = |depth| (0..depth).fold(json!(0), |inner, _| json!([inner]));
    for (depth, expected) in [(12, &[][..]), (13, &[Outcome::Malformed])] {
        assert_eq!(
            Case::new("").run(|pod| pod.live(0, json!([["Novel", nested(depth)]]))),
            expected
        );
    }
}

#[test]
fn extra_keys_past_the_limit_are_malformed() {
    use crate::cache_events::extra_keys::MAX_KEYS;
    for (count, expected) in [(MAX_KEYS, &[][..]), (MAX_KEYS + 1, &[Outcome::Malformed])] {
        let keys = json!([[null, 1.5, {"a": []}, [[], "b", 1]], vec![0; count - 4]]);
        let event = json!(["BlockStored", [1, 2], null, [1, 2], 1, null, null, null, keys]);
        assert_eq!(Case::new("").run(|pod| pod.live(0, json!([event]))), expected);
    }
}

proptest! {
    #[test]
    fn damaged_batches_leave_a_score_in_range_and_nothing_behind(
        damage in prop::collection::vec(prop::collection::vec(any::<(usize, u8)>(), 0..3), 1..6),
    ) {
        let case = Case::new("");
        let keys = json!([["a", ["b", 1]], null]);
        let events = json!([whole(), ["BlockStored", [5, 6], 2, [1, 2, 3, 4], 2, 1, "CPU", "a", keys, 0], ["BlockRemoved", [2, 5]]]);
        case.run(|pod| {
            for (number, edits) in (0..).zip(damage) {
                let mut payload = rmp_serde::to_vec(&json!([1.5, events])).unwrap();
                let length = payload.len();
                edits.into_iter().for_each(|(at, byte)| payload[at % length] = byte);
                pod.take(number, &payload);
                assert!((0.0..=1.0).contains(&case.score()));
            }
        });
    }
}
