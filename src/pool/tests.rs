use proptest::prelude::*;

use super::EndpointState::{Draining, Serving, Unlisted};
use super::fixtures::{address, counts, lease, leases, pool, serving, spec};
use super::*;

fn states(pool: &Pool) -> Vec<(u16, EndpointState, u32)> {
    pool.report().iter().map(|it| (it.endpoint.address().port(), it.state, it.inflight())).collect()
}

#[test]
fn a_lease_counts_its_endpoint_its_model_and_the_pair_until_dropped() {
    let pool = serving(&["a", "a"]);
    let held = (lease(&pool, 1, "a"), lease(&pool, 1, "b"), lease(&pool, 2, "a"));
    assert_eq!(counts(&pool), [2, 1]);
    let booking = pool.lock();
    let load = booking.model_load("a").unwrap();
    assert_eq!((load.total(), load.on(&booking.members().endpoints()[0])), (2, 1));
    drop(booking);

    drop(held);
    assert_eq!(counts(&pool), [0, 0]);
    assert_eq!(pool.report()[0].models["a"], 0);
}

#[test]
fn a_pod_replaced_under_the_same_name_starts_at_zero() {
    let pool = pool(1);
    let old = leases(&pool, 1, "m", 10);
    pool.replace(vec![EndpointSpec { address: address(9), ..spec(1) }]);
    let _new = leases(&pool, 9, "m", 2);
    assert_eq!(states(&pool), [(9, Serving, 2), (1, Draining, 10)]);
    drop(old);
    assert_eq!(states(&pool), [(9, Serving, 2)]);
}

#[test]
fn a_pod_replaced_at_the_same_address_starts_at_zero() {
    let pool = pool(1);
    let _old = leases(&pool, 1, "m", 3);
    pool.replace(vec![EndpointSpec { name: "new".into(), ..spec(1) }]);
    assert_eq!(states(&pool), [(1, Serving, 0), (1, Draining, 3)]);
}

#[test]
fn a_pod_that_leaves_and_returns_keeps_its_count() {
    let pool = pool(1);
    let old = leases(&pool, 1, "m", 10);
    pool.replace(vec![]);
    pool.replace(vec![spec(1)]);
    let _new = leases(&pool, 1, "m", 2);
    assert_eq!(states(&pool), [(1, Serving, 12)]);
    drop(old);
    assert_eq!(states(&pool), [(1, Serving, 2)]);
}

#[test]
fn new_labels_keep_the_count() {
    let pool = pool(1);
    let _held = lease(&pool, 1, "m");
    let labels = Labels::from([("zone".into(), "a".into())]);
    pool.replace(vec![EndpointSpec { labels: labels.clone(), ..spec(1) }]);
    assert_eq!(states(&pool), [(1, Serving, 1)]);
    assert_eq!(pool.report()[0].endpoint.labels(), &labels);
}

#[test]
fn one_address_is_one_endpoint() {
    let pool = pool(0);
    pool.replace(vec![spec(1), EndpointSpec { name: "alias".into(), ..spec(1) }]);
    assert_eq!(pool.size(), 1);
    assert_eq!(pool.report()[0].endpoint.name(), "pod-1");
}

#[test]
fn a_moved_lease_counts_on_the_pod_that_served() {
    let pool = pool(2);
    let mut held = lease(&pool, 1, "m");
    assert!(!held.move_to(address(1)));
    assert!(held.move_to(address(2)));
    assert_eq!(counts(&pool), [0, 1]);
}

#[test]
fn a_pod_that_only_envoy_knows_is_counted_and_keeps_the_count_when_it_joins() {
    let pool = pool(1);
    let mut held = lease(&pool, 1, "m");
    held.move_to(address(7));
    assert_eq!(states(&pool), [(1, Serving, 0), (7, Unlisted, 1)]);
    pool.replace(vec![spec(1), spec(7)]);
    assert_eq!(states(&pool), [(1, Serving, 0), (7, Serving, 1)]);
    drop(held);
    assert_eq!(states(&pool), [(1, Serving, 0), (7, Serving, 0)]);
}

#[test]
fn unlisted_model_names_leave_nothing_behind() {
    let pool = serving(&["real"]);
    for model in 0..20_000 {
        drop(lease(&pool, 1, &model.to_string()));
    }
    drop(lease(&pool, 1, "real"));
    assert_eq!(pool.report()[0].models, [("real".into(), 0)].into());
}

#[test]
fn the_index_follows_learned_lists_unless_models_are_stated() {
    let list = |id| {
        ModelList::parse(format!(r#"{{"data":[{{"id":"{id}"}},{{"id":7}}]}}"#).as_bytes()).unwrap()
    };
    let pool = pool(0);
    pool.replace(vec![spec(1), EndpointSpec { models: Some(["stated".into()].into()), ..spec(2) }]);
    let learn = |id| {
        pool.members().endpoints().iter().map(|it| it.learn_models(list(id))).collect::<Vec<_>>()
    };
    let hosts = |model| {
        pool.members().serving(model).iter().map(|it| it.address().port()).collect::<Vec<_>>()
    };
    assert_eq!(learn("old"), [true, false]);
    assert_eq!(learn("old"), [false, false]);
    assert_eq!(learn("new"), [true, false]);
    pool.reindex();
    assert_eq!([hosts("old"), hosts("new"), hosts("stated")], [vec![], vec![1], vec![2]]);
}

#[derive(Clone, Debug)]
enum Step {
    Open(u16, &'static str),
    Close(usize),
    Move(usize, u16),
    /// Each pod's port, and whether it has its second name.
    Replace(Vec<(u16, bool)>),
}

fn step() -> impl Strategy<Value = Step> {
    let port = || 1..5u16;
    prop_oneof![
        (port(), prop::sample::select(vec!["", "a", "b"])).prop_map(|(p, m)| Step::Open(p, m)),
        any::<usize>().prop_map(Step::Close),
        (any::<usize>(), port()).prop_map(|(lease, port)| Step::Move(lease, port)),
        prop::collection::vec((port(), any::<bool>()), 0..5).prop_map(Step::Replace),
    ]
}

proptest! {
    #[test]
    fn counts_always_equal_the_leases_held(steps in prop::collection::vec(step(), 0..80)) {
        let pool = pool(2);
        let mut held: Vec<Lease> = Vec::new();
        for step in steps {
            let len = held.len();
            match step {
                Step::Open(port, model) => held.push(lease(&pool, port, model)),
                Step::Close(index) if len > 0 => drop(held.swap_remove(index % len)),
                Step::Move(index, port) if len > 0 => drop(held[index % len].move_to(address(port))),
                Step::Replace(pods) => pool.replace(
                    pods.into_iter()
                        .map(|(port, renamed)| EndpointSpec { name: format!("{port}-{renamed}"), ..spec(port) })
                        .collect(),
                ),
                Step::Close(_) | Step::Move(..) => {}
            }
            let report = pool.report();
            prop_assert_eq!(report.iter().map(EndpointReport::inflight).sum::<u32>() as usize, held.len());
            for row in &report {
                prop_assert_eq!(row.inflight(), row.endpoint.inflight());
                prop_assert_eq!(row.shares.iter().map(|it| it.requests).sum::<u32>(), row.inflight());
                prop_assert_eq!(row.endpoint.inflight_tokens(), 100 * u64::from(row.inflight()));
                prop_assert!(row.state == Serving || row.inflight() > 0);
                for (model, count) in &row.models {
                    let here = |it: &&Lease| it.endpoint().id() == row.endpoint.id() && it.model() == &**model;
                    prop_assert_eq!(*count as usize, held.iter().filter(here).count());
                }
            }
            let total = pool.lock().model_load("a").map_or(0, ModelLoad::total);
            prop_assert_eq!(total as usize, held.iter().filter(|it| it.model() == "a").count());
        }
    }
}

#[test]
fn other_replicas_are_believed_up_to_a_limit_for_each_pod() {
    let pool = pool(1);
    let pod = fixtures::endpoint(&pool, 1);
    let row =
        |requests| Row { model: crate::values::Key::of(""), priority: 0, requests, tokens: 0 };
    pool.set_elsewhere(&pod, [100_001, 99_999, 2, 1, 1].map(row).into(), 0);
    assert_eq!(pod.inflight(), 100_000);
}

#[test]
fn idle_pairs_past_the_limit_are_forgotten() {
    let models: Vec<_> = (0..4097).map(|it| it.to_string()).collect();
    let pool = serving(&[&models.join(" ")]);
    models.iter().for_each(|model| drop(lease(&pool, 1, model)));
    assert_eq!(pool.report()[0].models.len(), 4096);
}
