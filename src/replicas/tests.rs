use proptest::prelude::*;

use super::peers::EXPIRY;
use super::store::Batch;
use super::*;
use crate::advice::scale_in;
use crate::pool::fixtures::{address, counts, endpoint, lease, leases, pool, spec};
use crate::pool::{Reading, Totals};
use crate::schedule::Scheduler;
use crate::schedule::fixtures::{for_model, rejection, scheduler};

const AT: fn(u64) -> Duration = Duration::from_secs;

struct Picker {
    scheduler: Scheduler,
    own: Own,
    peers: Peers,
}

fn pickers<const N: usize>(plugins: &str) -> [Picker; N] {
    std::array::from_fn(|id| {
        let (pool, id) = (pool(2), id as u64);
        let (own, peers) = (Own::new(id, pool.clone()), Peers::new(id, pool.clone()));
        Picker { scheduler: scheduler(&pool, plugins), own, peers }
    })
}

impl Picker {
    fn pool(&self) -> &Arc<Pool> {
        &self.scheduler.pool
    }

    fn hear(&mut self, batch: &Batch, now: Duration) -> u64 {
        let skipped = self.peers.hear(batch, &self.scheduler.plan.prefix_producers, now);
        self.peers.fold(now);
        skipped
    }

    fn tell(&mut self, other: &mut Self, second: u64) {
        let batch = self.own.records(AT(second), self.peers.take_newcomer());
        assert_eq!([self.hear(&batch, AT(second)), other.hear(&batch, AT(second))], [0, 0]);
    }

    fn load(&self) -> Vec<(u32, u64)> {
        self.pool()
            .members()
            .endpoints()
            .iter()
            .map(|it| (it.inflight(), it.inflight_tokens()))
            .collect()
    }
}

#[test]
fn scorers_count_every_replica_s_requests_and_reports_only_their_own() {
    let [mut a, mut b, mut c] =
        pickers("{type: inflight-requests-scorer, parameters: {scope: model}}");
    let mut held =
        [leases(a.pool(), 1, "x", 2), leases(b.pool(), 2, "y", 3), leases(c.pool(), 1, "y", 1)];
    held[0][0].release_tokens();
    a.tell(&mut c, 1);
    b.tell(&mut c, 1);
    assert_eq!((c.load(), counts(c.pool())), (vec![(3, 200), (3, 300)], vec![1, 0]));
    assert_eq!(["x", "y"].map(|it| c.scheduler.scores(for_model(it))), [[0.0, 1.0], [1.0, 0.0]]);
    let pod = endpoint(c.pool(), 1);
    assert_eq!(c.pool().lock().shares(&pod).iter().map(|it| it.requests).sum::<u32>(), 3);
    assert_eq!(c.pool().report()[0].shares.len(), 1);

    held[0][1].move_to(address(2));
    a.tell(&mut c, 1);
    assert_eq!(c.load(), [(2, 100), (4, 400)]);
}

#[test]
fn a_lost_record_is_made_good_and_a_silent_replica_expires() {
    let [mut a, mut b] = pickers("{type: expected-latency-scorer}");
    a.tell(&mut b, 1);
    let (first, _second) =
        (a.scheduler.send_to(1, "abcdefghij"), a.scheduler.send_to(2, "klmnopqrst"));
    a.tell(&mut b, 1);
    a.own.records(AT(1), false);
    drop(first);
    a.own.records(AT(1), false);
    a.tell(&mut b, 1);
    assert_eq!(b.load(), [(1, 0), (1, 0)]);
    a.tell(&mut b, 2);
    assert_eq!((b.load(), b.peers.len()), (vec![(0, 0), (1, 0)], 1));
    let wait = || endpoint(b.pool(), 2).backlog().wait(1.0, AT(1));
    assert_eq!((wait() * 1000.0).round(), 34.0);

    b.peers.fold(AT(2) + EXPIRY);
    assert_eq!((b.load(), b.peers.len()), (vec![(0, 0), (0, 0)], 0));
    assert_eq!(endpoint(b.pool(), 2).backlog().wait(1.0, AT(1)), 0.0);
}

#[test]
fn the_default_scorer_sees_a_pod_as_the_replica_that_sent_the_requests_does() {
    let [mut a, mut b] = pickers("{type: expected-latency-scorer}");
    a.tell(&mut b, 0);
    let _held = [0, 1].map(|_| a.scheduler.send_to(1, &"a".repeat(100)));
    a.tell(&mut b, 0);
    let [own, heard] = [a, b].each_ref().map(|it| {
        let (pod, now) = (endpoint(it.pool(), 1), AT(0));
        let backlog = pod.backlog();
        [backlog.wait(1.0, now), backlog.recent_work(now), backlog.recent_savings(now)]
            .map(|it| (it * 1000.0).round())
    });
    assert_eq!([own, heard], [[380.0, 48.0, 13.0]; 2]);
}

#[test]
fn a_prompt_is_known_where_it_was_served_unless_it_failed() {
    let [mut a, mut b] = pickers("{type: prefix-cache-scorer}");
    let (mut moved, mut failed) = (a.scheduler.send_to(1, "ab"), a.scheduler.send_to(1, "cd"));
    a.tell(&mut b, 1);
    assert_eq!(["ab", "cx"].map(|it| b.scheduler.scores_for(it)), [[1.0, 0.0], [0.5, 0.0]]);
    moved.served_by(address(2), AT(1));
    failed.respond(500);
    drop((moved, failed));
    a.tell(&mut b, 1);
    assert_eq!(["ab", "cd"].map(|it| b.scheduler.scores_for(it)), [[0.0, 1.0], [0.0, 0.0]]);
}

#[test]
fn a_newcomer_learns_when_idle_pods_were_last_used() {
    let [mut a, mut b] = pickers("");
    drop(lease(a.pool(), 2, "x"));
    a.own.records(AT(10), false);
    b.tell(&mut a, 50);
    a.tell(&mut b, 50);
    assert_eq!([1, 2].map(|it| endpoint(b.pool(), it).active_at()), [None, Some(AT(10))]);
}

fn removable(picker: &Picker, unready: &[String]) -> Vec<String> {
    let pods = scale_in::pods(picker.pool(), unready, None);
    scale_in::choose(&pods, 9, None).iter().map(|it| it.name.clone()).collect()
}

#[test]
fn uses_from_before_a_newcomer_s_clock_began_keep_their_order_through_its_first_scrape() {
    let [mut a, mut b] = pickers("");
    for (port, second) in [(2, 100), (1, 200)] {
        drop(lease(a.pool(), port, "x"));
        a.own.records(AT(second), false);
    }
    b.hear(&a.own.records(AT(900), true), AT(1));
    for port in [1, 2] {
        let totals = Totals { prompt_tokens: Some(9.0), ..Default::default() };
        endpoint(b.pool(), port).record(Reading { totals, at: AT(2), ..Default::default() });
    }
    assert_eq!(removable(&b, &[]), ["pod-2", "pod-1"]);
}

#[test]
fn a_pod_that_has_left_drains_until_every_replica_s_requests_have_ended() {
    let [mut a, mut b] = pickers("");
    let (theirs, ours) = (lease(a.pool(), 1, "x"), lease(b.pool(), 1, "x"));
    a.tell(&mut b, 1);
    b.pool().replace(vec![spec(2)]);
    drop(ours);
    a.tell(&mut b, 2);
    assert_eq!(removable(&b, &["pod-1".into()]), ["pod-2"]);

    b.pool().replace(vec![spec(1), spec(2)]);
    b.peers.fold(AT(2));
    assert_eq!(b.pool().lock().model_load("x").map(|it| it.total()), Some(1));
    b.pool().replace(vec![spec(2)]);
    drop(theirs);
    a.tell(&mut b, 3);
    assert_eq!(b.pool().report().len(), 1);
    assert!(b.pool().lock().model_load("x").is_none());
}

#[test]
fn an_idle_heartbeat_ends_only_the_prompts_from_before_it() {
    let [mut a, mut b] = pickers("{type: expected-latency-scorer}");
    a.tell(&mut b, 0);
    let mut batch = a.own.records(AT(1), false);
    let running = a.scheduler.send_to(2, "klmnopqrst");
    let later = a.own.records(AT(1), false);
    batch.counts.extend(later.counts);
    batch.prompts.extend(later.prompts);
    b.hear(&batch, AT(1));
    let pod = endpoint(b.pool(), 2);
    assert!(pod.backlog().wait(1.0, AT(1)) > 0.0);

    drop(running);
    a.own.records(AT(1), false);
    a.tell(&mut b, 2);
    assert_eq!(pod.backlog().wait(1.0, AT(1)), 0.0);
}

#[test]
fn load_follows_a_pod_that_one_replica_lists_later_or_drops_sooner() {
    let [mut a, mut b] = pickers("");
    a.pool().replace(vec![spec(1), spec(3)]);
    let _held = [lease(a.pool(), 1, "x"), lease(a.pool(), 3, "y")];
    a.tell(&mut b, 1);
    b.pool().replace(vec![spec(3)]);
    b.peers.fold(AT(1));
    assert_eq!(b.load(), [(1, 100)]);
    let total = |model| b.scheduler.pool.lock().model_load(model).map(|it| it.total());
    assert_eq!(["x", "y"].map(total), [Some(1); 2]);
    b.peers.fold(AT(1) + EXPIRY);
    assert_eq!((["x", "y"].map(total), b.pool().report().len()), ([None; 2], 1));
}

#[test]
fn replicas_that_share_nothing_agree_on_a_pod_for_a_new_prefix_and_spread_them() {
    let [a, b] = [(); 2].map(|()| scheduler(&pool(4), "{type: prefix-cache-scorer}"));
    let mut used = [0; 4];
    for letter in ('a'..='z').chain('A'..='Z') {
        let [first, second] = [(&a, "1"), (&b, "12")].map(|(picker, rest)| {
            let prompt = picker.prompt(&format!("{letter}{rest}"));
            picker
                .try_pick(crate::schedule::Request { prompt: &prompt, ..Default::default() })
                .unwrap()
                .port()
        });
        assert_eq!(first, second);
        used[usize::from(first) - 1] += 1;
    }
    assert!(used.iter().all(|it| *it >= 5), "{used:?}");
}

#[test]
fn a_password_in_the_url_is_refused_and_not_repeated() {
    let message = rejection("{type: valkey-syncer, parameters: {url: 'redis://:hunter2@store'}}");
    assert!(message.contains("`passwordFile`") && !message.contains("hunter2"), "{message}");
}

#[test]
fn a_record_of_another_version_is_skipped() {
    let [mut a, mut b] = pickers("");
    let _held = lease(a.pool(), 1, "x");
    let mut batch = a.own.records(AT(1), false);
    batch.counts[0][0] += 1;
    assert_eq!((b.hear(&batch, AT(1)), b.load()), (1, vec![(0, 0); 2]));
}

proptest! {
    #[test]
    fn damaged_records_expire_without_a_trace(damage in prop::collection::vec(any::<(bool, usize, u8)>(), 0..4)) {
        let [mut a, mut b] = pickers("{type: expected-latency-scorer}");
        a.tell(&mut b, 0);
        let _held = ["abc", "abd", "a"].map(|it| a.scheduler.send_to(1, it));
        let mut batch = a.own.records(AT(1), false);
        for (in_counts, at, byte) in damage {
            let record = if in_counts { &mut batch.counts[0] } else { &mut batch.prompts[0] };
            let length = record.len();
            record[at % length] = byte;
        }
        b.hear(&batch, AT(1));
        drop(b.scheduler.send_to(1, "abx"));
        b.peers.fold(AT(1) + EXPIRY);
        prop_assert_eq!(b.load(), [(0, 0); 2]);
    }
}
