//! The current addresses of the DNS names among the targets.

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::IpAddr;
use std::time::Duration;

use dns_lookup::LookupErrorKind;
use futures_util::{StreamExt, stream};

/// How long one round of look-ups may hold up a change of the pool.
const ROUND_TIMEOUT: Duration = Duration::from_secs(3);
const LOOKUPS_AT_ONCE: usize = 16;

/// No addresses means that the name does not exist. An error means that we do not know.
type Lookup = fn(&str) -> io::Result<Vec<IpAddr>>;

pub(super) struct Resolver {
    lookup: Lookup,
    names: HashMap<String, Entry>,
    changed: bool,
}

#[derive(Default)]
struct Entry {
    addresses: Vec<IpAddr>,
    /// Kept so that a lasting problem is logged once.
    problem: Option<String>,
}

impl Resolver {
    pub(super) fn system() -> Self {
        Self::new(|name| match dns_lookup::lookup_host(name) {
            Ok(addresses) => Ok(addresses.collect()),
            Err(error)
                if matches!(error.kind(), LookupErrorKind::NoName | LookupErrorKind::NoData) =>
            {
                Ok(Vec::new())
            }
            Err(error) => Err(error.into()),
        })
    }

    fn new(lookup: Lookup) -> Self {
        Self { lookup, names: HashMap::new(), changed: false }
    }

    pub(super) fn addresses(&self, name: &str) -> &[IpAddr] {
        self.names.get(name).map_or(&[], |entry| &entry.addresses)
    }

    /// Whether any name's addresses have changed since the last call.
    pub(super) fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.changed)
    }

    /// Follows exactly `names` from now on, and looks up those that are new.
    pub(super) async fn track(&mut self, names: impl Iterator<Item = &str>) {
        let names: HashSet<_> = names.collect();
        self.names.retain(|name, _| names.contains(name.as_str()));
        let new: Vec<_> = names
            .into_iter()
            .filter(|name| !self.names.contains_key(*name))
            .map(String::from)
            .collect();
        self.names.extend(new.iter().map(|name| (name.clone(), Entry::default())));
        self.look_up(new).await;
        self.changed = false;
    }

    pub(super) async fn refresh(&mut self) {
        let mut names: Vec<_> = self.names.keys().cloned().collect();
        // A round that runs out of time should not leave out the same names each time.
        fastrand::shuffle(&mut names);
        self.look_up(names).await;
    }

    async fn look_up(&mut self, names: Vec<String>) {
        let lookup = self.lookup;
        let start = |name: String| tokio::task::spawn_blocking(move || (lookup(&name), name));
        let mut answers = stream::iter(names).map(start).buffer_unordered(LOOKUPS_AT_ONCE);
        let round = async {
            while let Some(Ok((answer, name))) = answers.next().await {
                self.record(name, answer);
            }
        };
        if tokio::time::timeout(ROUND_TIMEOUT, round).await.is_err() {
            tracing::warn!("DNS look-ups timed out; unanswered names keep their addresses");
        }
    }

    fn record(&mut self, name: String, answer: io::Result<Vec<IpAddr>>) {
        let Some(entry) = self.names.get_mut(&name) else { return };
        let problem = match answer {
            Ok(mut addresses) => {
                // A dual-stack server is one endpoint, not two.
                if addresses.iter().any(IpAddr::is_ipv4) {
                    addresses.retain(IpAddr::is_ipv4);
                }
                addresses.sort_unstable();
                addresses.dedup();
                self.changed |= entry.addresses != addresses;
                entry.addresses = addresses;
                entry
                    .addresses
                    .is_empty()
                    .then(|| "has no address, so it gets no requests".to_owned())
            }
            Err(error) => Some(format!("cannot be looked up, so it keeps its addresses: {error}")),
        };
        if let Some(problem) = problem.as_ref().filter(|&new| entry.problem.as_ref() != Some(new)) {
            tracing::warn!("the DNS name {name} {problem}");
        }
        entry.problem = problem;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ips(list: &[&str]) -> Vec<IpAddr> {
        list.iter().map(|ip| ip.parse().unwrap()).collect()
    }

    #[tokio::test]
    async fn addresses_follow_dns_and_survive_its_outage() {
        let mut resolver =
            Resolver::new(|_| Ok(ips(&["10.0.0.2", "fd00::1", "10.0.0.1", "10.0.0.2"])));
        resolver.track(["pods"].into_iter()).await;
        assert_eq!(resolver.addresses("pods"), ips(&["10.0.0.1", "10.0.0.2"]));

        let steps: [(Lookup, &[&str], bool); 3] = [
            (|_| Err(io::Error::other("no server")), &["10.0.0.1", "10.0.0.2"], false),
            (|_| Ok(ips(&["fd00::1"])), &["fd00::1"], true),
            (|_| Ok(Vec::new()), &[], true),
        ];
        for (lookup, expected, changed) in steps {
            resolver.lookup = lookup;
            resolver.refresh().await;
            assert_eq!(resolver.addresses("pods"), ips(expected));
            assert_eq!(resolver.take_changed(), changed);
        }
    }
}
