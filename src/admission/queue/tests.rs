use proptest::prelude::*;

use super::*;
use crate::config::tests::load;

fn rules(settings: &str) -> Rules {
    let config = load(&format!("featureGates: [flowControl]\nflowControl: {{{settings}}}"));
    (*config.unwrap().handling.queue.unwrap()).clone()
}

const ROUND_ROBIN: &str =
    "defaultPriorityBand: {fairnessPolicyRef: round-robin-fairness-policy, maxRequests: 6}";

/// Each word is a tenant's letter, a lane's digit and a priority. They come a second apart.
fn filled(words: &'static str, rules: &Rules) -> Queue<&'static str> {
    let mut queue = Queue::default();
    for (second, word) in (0..).zip(words.split(' ')) {
        let (lane, priority) = (word[1..2].parse().unwrap(), word[2..].parse().unwrap_or(0));
        let at = Duration::from_secs(second);
        queue.push(
            word,
            Arrival { tenant: &word[..1], lane, priority, bytes: 10, at, ..Arrival::default() },
            rules,
        );
    }
    queue
}

fn drain(queue: &mut Queue<&str>, mut may_go: impl FnMut(&str) -> bool) -> String {
    let mut order = Vec::new();
    queue.dispatch(
        |word| may_go(word).then_some(()).ok_or(Wait::Blocked),
        |word, ()| order.push(word),
    );
    order.join(" ")
}

#[test]
fn priority_comes_first_and_then_the_fairness_policy() {
    let words = "a1 a1 a2 b1-1 b1 c2 b1+5";
    assert_eq!(drain(&mut filled(words, &rules("")), |_| true), "b1+5 a1 a1 a2 b1 c2 b1-1");
    assert_eq!(
        drain(&mut filled(words, &rules(ROUND_ROBIN)), |_| true),
        "b1+5 a1 b1 a2 c2 a1 b1-1"
    );
}

#[test]
fn lanes_past_the_limit_share_one() {
    let (mut queue, rules, last) = (Queue::default(), rules(""), MAX_LANES as u64);
    for lane in 1..=last + 2 {
        queue.push(lane, Arrival { lane, ..Arrival::default() }, &rules);
    }
    let mut tried = 0;
    let block = |_: &mut u64| {
        tried += 1;
        Err(Wait::Blocked)
    };
    queue.dispatch(block, |_, ()| {});
    assert_eq!(tried, MAX_LANES + 1);
}

#[test]
fn a_tenant_gains_nothing_by_using_many_models() {
    let rules = rules(ROUND_ROBIN);
    let mut queue = filled("a1 a2 a3 a4 b5 b5 b5", &rules);
    assert_eq!(queue.pop_excess(0, rules.capacity), Some(("a4", Dropped::FullWithoutPods)));
    assert_eq!(drain(&mut queue, |_| true), "a1 b5 a2 b5 a3 b5");
}

#[test]
fn a_blocked_lane_holds_back_its_lower_priorities_and_no_other_lane() {
    let mut queue = filled("a1+1 a1 a2 a2-1", &rules(""));
    assert_eq!(drain(&mut queue, |word| word != "a1+1"), "a2 a2-1");
}

#[test]
fn the_nearest_slo_goes_first_and_none_last() {
    let (rules, mut queue) = (
        rules("defaultPriorityBand: {orderingPolicyRef: slo-deadline-ordering-policy}"),
        Queue::default(),
    );
    for (word, at, slo) in
        [("none", 0, None), ("lax", 1, Some(9)), ("tight", 2, Some(1)), ("late", 9, Some(2))]
    {
        let (at, slo) = (Duration::from_secs(at), slo.map(Duration::from_secs));
        queue.push(word, Arrival { at, slo, ..Arrival::default() }, &rules);
    }
    assert_eq!(drain(&mut queue, |_| true), "tight lax late none");
}

#[test]
fn a_full_queue_drops_from_the_lowest_priority_and_the_longest_flow() {
    for (settings, words, dropped) in [
        (ROUND_ROBIN, "a1 a1 a1 a1 a1 b1 b1", vec!["a1"]),
        ("maxRequests: 2", "a1 b1 c1", vec!["c1"]),
        ("maxBytes: 25", "a1-1 b1 c1", vec!["a1-1"]),
        ("maxBytes: 30", "a1-1 b1 c1", vec![]),
    ] {
        let rules = rules(settings);
        let mut queue = filled(words, &rules);
        let excess =
            std::iter::from_fn(|| queue.pop_excess(0, rules.capacity)).map(|(word, _)| word);
        assert_eq!(excess.collect::<Vec<_>>(), dropped, "{settings}");
    }
}

#[test]
fn the_wait_for_room_starts_when_the_first_pod_comes() {
    let (rules, at) =
        (rules("defaultRequestTTL: 10s, noEndpointRequestTTL: 5m"), Duration::from_secs);
    let mut queue = filled("a1 b1", &rules);
    assert_eq!(queue.pop_expired(&rules, at(299)), None);
    assert_eq!(queue.pop_expired(&rules, at(300)), Some(("a1", Dropped::ExpiredWithoutPods)));
    queue.note_pool(true, at(300));
    assert_eq!(queue.pop_expired(&rules, at(309)), None);
    assert_eq!(queue.pop_expired(&rules, at(310)), Some(("b1", Dropped::Expired)));
}

proptest! {
    #[test]
    fn each_request_leaves_once_and_nothing_stays_behind(
        steps in prop::collection::vec((-1..2, 0..3usize, 0..3u64, 0..4usize, 0..60u64), 0..60),
    ) {
        let (rules, mut queue, mut left) = (rules(ROUND_ROBIN), Queue::default(), Vec::new());
        for (item, &(priority, tenant, lane, room, cancelled)) in steps.iter().enumerate() {
            let arrival = Arrival { priority, tenant: &"abc"[tenant..], lane, bytes: lane, ..Arrival::default() };
            queue.push(item, arrival, &rules);
            let mut room = 2..room;
            queue.dispatch(|item| room.next().ok_or(if *item % 3 == 0 { Wait::Blocked } else { Wait::Held }), |item, _| left.push(item));
            left.extend(queue.pop_excess(priority, rules.capacity).map(|(item, _)| item));
            left.extend(queue.remove(cancelled, false));
        }
        queue.dispatch(|_| Ok(()), |item, ()| left.push(item));
        left.sort_unstable();
        prop_assert_eq!(left, (0..steps.len()).collect::<Vec<_>>());
        prop_assert!(queue.bands.is_empty() && queue.size == Capacity::default());
    }
}
