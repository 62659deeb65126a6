//! Which pods can be removed without cutting a request.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use crate::pool::{EndpointState, Pool};
use crate::schedule::Spread;

/// One pod, with all its ports.
#[derive(Clone, Debug, Default)]
pub struct Pod {
    pub name: String,
    pub addresses: Vec<SocketAddr>,
    pub is_busy: bool,
    is_serving: bool,
    /// When it last had work. `None` if it never did.
    pub active_at: Option<Duration>,
    /// Its spread group, if that has a weight.
    group: Option<usize>,
}

/// Every pod, with the longest idle first. `unready` names pods that are not in the pool.
pub fn pods(pool: &Pool, unready: &[String], spread: Option<&Spread>) -> Vec<Pod> {
    let mut pods = BTreeMap::<_, Pod>::new();
    let report = pool.report();
    for row in report.iter().filter(|row| row.state != EndpointState::Unlisted) {
        let endpoint = &row.endpoint;
        let pod = pods.entry((endpoint.pod_name(), Some(endpoint.address().ip()))).or_default();
        pod.addresses.push(endpoint.address());
        pod.is_busy |= endpoint.inflight() > 0 || endpoint.engine_has_work();
        pod.active_at = pod.active_at.max(endpoint.active_at());
        if row.state == EndpointState::Serving {
            pod.is_serving = true;
            pod.group = spread.and_then(|it| {
                it.group_of(endpoint.labels()).filter(|&group| it.groups()[group].weight > 0)
            });
        }
    }
    for name in unready {
        if pods.range((name.as_str(), None)..).next().is_none_or(|((known, _), _)| known != name) {
            pods.insert((name, None), Pod::default());
        }
    }
    let mut pods: Vec<_> =
        pods.into_iter().map(|((name, _), pod)| Pod { name: name.into(), ..pod }).collect();
    pods.sort_by_key(|pod| (pod.is_serving, pod.active_at));
    pods
}

/// Up to `count` of `pods`, best first.
pub fn choose<'a>(pods: &'a [Pod], count: usize, spread: Option<&Spread>) -> Vec<&'a Pod> {
    (0..=count.min(pods.len()))
        .rev()
        .find_map(|count| exactly(pods, count, spread))
        .unwrap_or_default()
}

/// Every idle pod, in an order whose each beginning keeps the proportions as well as it can.
pub fn ranking<'a>(pods: &'a [Pod], spread: Option<&Spread>) -> Vec<&'a Pod> {
    let by_count = (1..=pods.len())
        .filter(|_| spread.is_some())
        .filter_map(|count| exactly(pods, count, spread));
    let mut seen = foldhash::HashSet::default();
    let all = by_count.flatten().chain(pods.iter().filter(|pod| !pod.is_busy));
    all.filter(|pod| seen.insert(std::ptr::from_ref(*pod))).collect()
}

/// `None` if so many cannot go without cutting work or taking a group below its share of the rest.
fn exactly<'a>(pods: &'a [Pod], count: usize, spread: Option<&Spread>) -> Option<Vec<&'a Pod>> {
    let idle = || pods.iter().filter(|pod| !pod.is_busy);
    // A pod outside the groups gets no requests, so those go first.
    let mut outside = idle().filter(|pod| pod.group.is_none()).count().min(count);
    let mut inside = count - outside;
    let mut sizes = vec![0u64; spread.map_or(0, |it| it.groups().len())];
    pods.iter().filter_map(|pod| pod.group).for_each(|group| sizes[group] += 1);
    let remaining = sizes.iter().sum::<u64>().checked_sub(inside as u64)?;
    let shares =
        spread.map(|it| it.shares(remaining, |group| sizes[group] > 0)).unwrap_or_default();
    let mut may_go = |pod: &&Pod| match pod.group {
        None => outside.checked_sub(1).map(|left| outside = left).is_some(),
        Some(group) if inside > 0 && sizes[group] > shares[group] => {
            (inside, sizes[group]) = (inside - 1, sizes[group] - 1);
            true
        }
        Some(_) => false,
    };
    Some(idle().filter(|pod| may_go(pod)).collect::<Vec<_>>())
        .filter(|chosen| chosen.len() == count)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pool::EndpointSpec;
    use crate::pool::fixtures::{endpoint, labelled, lease, measured, pool, spec};
    use crate::schedule::SpreadGroup;

    fn names(pods: Vec<&Pod>) -> String {
        pods.iter().map(|pod| pod.name.replace("pod-", "")).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn the_never_started_go_first_then_the_longest_idle_and_never_the_busy() {
        let pool = measured(&[
            (0.0, 0.0, 0.0),
            (0.0, 0.0, 0.0),
            (0.0, 0.0, 0.0),
            (0.0, 0.0, 0.0),
            (1.0, 0.0, 0.0),
        ]);
        for (port, seconds) in [(1, 20), (2, 10)] {
            endpoint(&pool, port).note_activity(Duration::from_secs(seconds));
        }
        let _running = lease(&pool, 4, "");
        let pods = pods(&pool, &["pending".into(), "pod-4".into()], None);
        assert_eq!(
            [0, 2, 9].map(|count| names(choose(&pods, count, None))),
            ["", "pending 3", "pending 3 2 1"]
        );
    }

    #[test]
    fn a_pod_is_busy_if_any_of_its_ports_is() {
        let pool = pool(0);
        let rank = |port, name: &str| EndpointSpec { name: name.into(), ..spec(port) };
        pool.replace(vec![
            rank(1, "a-rank-0"),
            rank(2, "a-rank-1"),
            rank(3, "b-rank-0"),
            rank(4, "b-rank-1"),
        ]);
        let _running = lease(&pool, 2, "");
        assert_eq!(names(choose(&pods(&pool, &[], None), 9, None)), "b");
    }

    #[test]
    fn what_remains_keeps_the_groups_proportions() {
        let group = |name: &str, weight| SpreadGroup {
            name: name.into(),
            weight,
            labels: [("z".into(), name.into())].into(),
        };
        let spread = Some(&Spread::new(vec![group("a", 1), group("b", 2)]));
        let pool = labelled(&["z: a", "z: a", "z: b", "z: b", "z: b", "z: b", "{}"]);
        (1..=7)
            .for_each(|port| endpoint(&pool, port).note_activity(Duration::from_secs(port.into())));
        let all = pods(&pool, &[], spread);
        assert_eq!(
            [1, 2, 4].map(|count| names(choose(&all, count, spread))),
            ["7", "1 7", "1 3 4 7"]
        );
        assert_eq!(names(ranking(&all, spread)), "7 1 3 4 2 5 6");

        let _running = [3, 4, 5].map(|port| lease(&pool, port, ""));
        assert_eq!(names(choose(&pods(&pool, &[], spread), 4, spread)), "1 6 7");
    }
}
