//! Folds other replicas' records into the pool's counts and the prefix indexes.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::record::{self, Counts, PodCounts, Prompts};
use super::store::Batch;
use crate::pool::{Endpoint, ForeignPrefill, Hashes, Note, Placed, Pool, Row};
use crate::prefix::{Blocks, Placement};
use crate::schedule::PrefixProducer;

/// How long a silent replica's load goes on counting.
pub(super) const EXPIRY: Duration = Duration::from_secs(5);
/// The most work that a prompt is believed to be, in seconds.
const MAX_WORK: f32 = 3600.0;

/// Our clock begins at 0. Times before that keep their order in its first 10 ms, a day to 86 µs.
fn time_of(ago: Duration, now: Duration) -> Duration {
    let squeezed = || Duration::from_nanos(10_000_000u64.saturating_sub((ago - now).as_secs()));
    now.checked_sub(ago).unwrap_or_else(squeezed)
}

/// Another replica's running request.
struct Guest {
    placement: Placement,
    work: Option<f64>,
    _prefill: Option<ForeignPrefill>,
}

#[derive(Default)]
struct Peer {
    heard_at: Duration,
    /// Whether it has sent counts. One that is known only from old prompts may be long gone.
    is_live: bool,
    /// By pod: requests ever begun, and those in flight.
    pods: HashMap<u64, (u64, Vec<Row>)>,
    guests: HashMap<u64, Guest>,
    /// Whether its latest counts were whole, and showed no request.
    has_said_idle: bool,
    prompt_records: u64,
}

pub(super) struct Peers {
    own_id: u64,
    pool: Arc<Pool>,
    peers: HashMap<u64, Peer>,
    members: HashMap<u64, Arc<Endpoint>>,
    members_version: u64,
    /// Pods that have left the pool, until the others' requests there have ended.
    leavers: HashMap<u64, Arc<Endpoint>>,
    /// The pods to fold again, each with the requests that have begun there.
    stale: HashMap<u64, u64>,
    has_newcomer: bool,
}

impl Peers {
    pub(super) fn new(own_id: u64, pool: Arc<Pool>) -> Self {
        let (peers, members, members_version, leavers, stale, has_newcomer) = Default::default();
        Self { own_id, pool, peers, members, members_version, leavers, stale, has_newcomer }
    }

    pub(super) fn len(&self) -> usize {
        self.peers.values().filter(|it| it.is_live).count()
    }

    /// What they have in flight.
    pub(super) fn requests(&self) -> i64 {
        let pods = self.peers.values().flat_map(|it| it.pods.values());
        pods.flat_map(|(_, rows)| rows).map(|it| i64::from(it.requests)).sum()
    }

    pub(super) fn take_newcomer(&mut self) -> bool {
        std::mem::take(&mut self.has_newcomer)
    }

    /// Returns how many records it had to skip.
    pub(super) fn hear(
        &mut self,
        batch: &Batch,
        producers: &[Arc<PrefixProducer>],
        now: Duration,
    ) -> u64 {
        self.follow_members();
        let (own_id, mut skipped) = (self.own_id, 0);
        let prompts = batch.prompts.iter().map(|it| (it, true));
        for (record, is_prompts) in prompts.chain(batch.counts.iter().map(|it| (it, false))) {
            let heard = record::open(record).and_then(|(id, content)| match is_prompts {
                _ if id == own_id => Some(()),
                true => record::read(content).map(|it| self.hear_prompts(id, it, producers, now)),
                false => record::read(content).map(|it| self.hear_counts(id, it, now)),
            });
            skipped += u64::from(heard.is_none());
        }
        skipped
    }

    fn follow_members(&mut self) {
        let members = self.pool.members();
        if std::mem::replace(&mut self.members_version, members.version) == members.version {
            return;
        }
        let current = members.endpoints().iter().map(|it| (it.key(), it.clone())).collect();
        let previous = std::mem::replace(&mut self.members, current);
        let has = |pods: &HashMap<u64, Arc<Endpoint>>, pod: &Endpoint| {
            pods.get(&pod.key()).is_some_and(|it| it.id() == pod.id())
        };
        for leaver in previous.values().filter(|it| !has(&self.members, it)) {
            self.leavers.insert(leaver.key(), leaver.clone());
            self.stale.entry(leaver.key()).or_default();
        }
        for joiner in self.members.values().filter(|it| !has(&previous, it)) {
            if let Some(old) = self.leavers.remove(&joiner.key())
                && old.id() != joiner.id()
            {
                self.pool.set_elsewhere(&old, Vec::new(), 0);
            }
            self.stale.entry(joiner.key()).or_default();
        }
    }

    fn hear_counts(&mut self, id: u64, counts: Counts, now: Duration) {
        let peer = self.peers.entry(id).or_default();
        let is_new = !std::mem::replace(&mut peer.is_live, true);
        (peer.heard_at, self.has_newcomer) = (now, self.has_newcomer || is_new);
        if counts.is_whole {
            for (key, (_, rows)) in peer.pods.iter_mut().filter(|(_, (_, rows))| !rows.is_empty()) {
                rows.clear();
                self.stale.entry(*key).or_default();
            }
            peer.pods.retain(|key, _| self.members.contains_key(key));
        }
        peer.has_said_idle = counts.is_whole && counts.pods.iter().all(|it| it.rows.is_empty());
        for PodCounts { pod, begun, idle_millis, rows } in counts.pods {
            let in_flight = rows.iter().map(|it| u64::from(it.requests)).sum();
            let before = peer.pods.insert(pod, (begun, rows));
            let new = before.map_or(in_flight, |(before, _)| begun.saturating_sub(before));
            let stale = self.stale.entry(pod).or_default();
            *stale = stale.saturating_add(new);
            if let Some(endpoint) = self.members.get(&pod) {
                endpoint.note_activity(time_of(Duration::from_millis(idle_millis), now));
            }
        }
    }

    fn hear_prompts(
        &mut self,
        id: u64,
        prompts: Prompts,
        producers: &[Arc<PrefixProducer>],
        now: Duration,
    ) {
        let peer = self.peers.entry(id).or_default();
        peer.heard_at = now;
        if std::mem::replace(&mut peer.prompt_records, prompts.number).wrapping_add(1)
            != prompts.number
        {
            peer.guests.clear();
        }
        let prefill = |pod, work: Option<f64>| work.map(|work| ForeignPrefill::new(pod, work, now));
        for note in prompts.notes {
            match note {
                Note::Placed(number, Placed { pod, producer, block_tokens, chains, work }) => {
                    let producer = producers.iter().find(|it| it.key.own == producer);
                    let Some((pod, producer)) = self.members.get(&pod).zip(producer) else {
                        continue;
                    };
                    let blocks =
                        Blocks::new(block_tokens, chains.iter().map(Hashes::unpack).collect());
                    let placement = Placement::new(&producer.index, &blocks, pod, None);
                    // A prompt from before we came is no part of today's backlog.
                    let is_believed =
                        |it: &[f32; 2]| it.iter().all(|it| (0.0..MAX_WORK).contains(it));
                    let work =
                        work.filter(|it| peer.is_live && is_believed(it)).map(|[work, saved]| {
                            pod.backlog().note_saved(saved.into(), now);
                            f64::from(work)
                        });
                    peer.guests
                        .insert(number, Guest { placement, work, _prefill: prefill(pod, work) });
                }
                Note::Moved(number, pod) => {
                    if let Some((guest, pod)) =
                        peer.guests.get_mut(&number).zip(self.members.get(&pod))
                    {
                        guest.placement.move_to(pod);
                        guest._prefill = prefill(pod, guest.work);
                    }
                }
                Note::Ended(number, has_failed) => {
                    if let Some(mut guest) = peer.guests.remove(&number).filter(|_| has_failed) {
                        guest.placement.fail();
                    }
                }
            }
        }
    }

    /// Drops the replicas that have fallen silent, and makes what has been heard count.
    pub(super) fn fold(&mut self, now: Duration) {
        self.follow_members();
        for (_, peer) in self.peers.extract_if(|_, it| it.heard_at + EXPIRY <= now) {
            peer.pods.into_keys().for_each(|key| _ = self.stale.entry(key).or_default());
        }
        for peer in self.peers.values_mut() {
            // The record that ended them may have been lost.
            if std::mem::take(&mut peer.has_said_idle) {
                peer.guests.clear();
            }
        }
        for (key, begun) in self.stale.drain() {
            if let Some(endpoint) = self.members.get(&key).or(self.leavers.get(&key)) {
                let rows =
                    self.peers.values().filter_map(|it| it.pods.get(&key)).flat_map(|it| &it.1);
                self.pool.set_elsewhere(endpoint, rows.copied().collect(), begun);
            }
        }
        self.leavers.retain(|_, it| it.inflight_elsewhere() > 0);
    }
}
