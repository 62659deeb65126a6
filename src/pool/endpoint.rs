//! One model server: what discovery says of it, and the counters that outlive those facts.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

use arc_swap::{ArcSwap, ArcSwapOption, Guard};

use parking_lot::{Mutex, MutexGuard};
use xxhash_rust::xxh3::xxh3_64;

use super::unseen::Unseen;
use super::{Backlog, Cause, Health, ModelList, Reading, Snapshot, Visit};

/// Kubernetes-style labels.
pub type Labels = BTreeMap<String, String>;

/// What discovery knows about an endpoint.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EndpointSpec {
    pub name: String,
    pub namespace: String,
    /// Tells a pod from its replacement under the same name. Empty if discovery has no such thing.
    pub uid: String,
    pub address: SocketAddr,
    pub labels: Labels,
    /// What it serves, if that is not to be learned from it.
    pub models: Option<BTreeSet<String>>,
}

impl EndpointSpec {
    /// A server of which only the address is known.
    pub fn at(address: SocketAddr) -> Self {
        let (namespace, uid, labels) = Default::default();
        Self { name: address.to_string(), namespace, uid, address, labels, models: None }
    }
}

/// Never reused, so a replaced pod inherits nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct EndpointId(u64);

/// Stands for an engine's cache, and so changes when the engine restarts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CacheId(u64);

pub(super) fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

/// A model server that requests are counted on.
#[derive(Debug)]
pub struct Endpoint {
    spec: EndpointSpec,
    /// The address as Envoy wants it, formatted once.
    destination: String,
    key: u64,
    /// False for a pod that served a request although discovery never named it.
    listed: bool,
    state: Arc<State>,
}

/// What is counted and learned of a server, which a change of its labels does not touch.
#[derive(Debug, Default)]
pub(super) struct State {
    id: EndpointId,
    /// Written only under the ledger's lock; atomic so that reading needs none.
    pub(super) inflight: AtomicU32,
    pub(super) tokens: AtomicU64,
    /// Ever counted here.
    pub(super) requests: AtomicU64,
    /// The same three for other replicas' requests.
    pub(super) inflight_elsewhere: AtomicU32,
    pub(super) tokens_elsewhere: AtomicU64,
    pub(super) requests_elsewhere: AtomicU64,
    /// Of our own, the ones that another pod served.
    pub(super) moved_away: AtomicU64,
    /// When it last had work, in nanoseconds; 0 for never.
    active_at: AtomicU64,
    cache_id: AtomicU64,
    reading: ArcSwapOption<Reading>,
    /// Whether the reading is recent enough to route by.
    is_measured: AtomicBool,
    last_scrape_failed: AtomicBool,
    unseen: Mutex<Unseen>,
    health: Mutex<Health>,
    backlog: Mutex<Backlog>,
    // What picks need of those two, to be read without a lock.
    unseen_count: AtomicU32,
    is_ejected: AtomicBool,
    avoid_until: AtomicU64,
    model_list: ArcSwap<ModelList>,
    /// Whether it gave its list without credentials, the last time that it answered.
    list_is_public: AtomicBool,
}

impl State {
    fn new() -> Arc<Self> {
        Arc::new(Self {
            id: EndpointId(next_id()),
            cache_id: AtomicU64::new(next_id()),
            ..Self::default()
        })
    }
}

impl Endpoint {
    fn with_state(spec: EndpointSpec, listed: bool, state: Arc<State>) -> Arc<Self> {
        let destination = spec.address.to_string();
        let key = xxh3_64(
            format!("{destination} {} {} {}", spec.namespace, spec.name, spec.uid).as_bytes(),
        );
        Arc::new(Self { destination, key, spec, listed, state })
    }

    pub(super) fn new(spec: EndpointSpec) -> Arc<Self> {
        Self::with_state(spec, true, State::new())
    }

    pub(super) fn unlisted(address: SocketAddr) -> Arc<Self> {
        Self::with_state(EndpointSpec::at(address), false, State::new())
    }

    /// The same endpoint with new facts.
    pub(super) fn updated(self: Arc<Self>, spec: EndpointSpec) -> Arc<Self> {
        if self.listed && self.spec == spec {
            return self;
        }
        Self::with_state(spec, true, self.state.clone())
    }

    /// Whether `spec` describes this very server, rather than its replacement.
    pub(super) fn is_same_as(&self, spec: &EndpointSpec) -> bool {
        let same_name = self.spec.name == spec.name
            && self.spec.namespace == spec.namespace
            && self.spec.uid == spec.uid;
        self.spec.address == spec.address && (same_name || !self.listed)
    }

    pub fn id(&self) -> EndpointId {
        self.state.id
    }

    /// Like the id, but the same in every replica.
    pub fn key(&self) -> u64 {
        self.key
    }

    pub(super) fn state(&self) -> &State {
        &self.state
    }

    pub(super) fn is_listed(&self) -> bool {
        self.listed
    }

    pub fn name(&self) -> &str {
        &self.spec.name
    }

    fn ranked(&self) -> (&str, u8) {
        let ranked = self.name().rsplit_once("-rank-");
        ranked.and_then(|(pod, rank)| Some((pod, rank.parse().ok()?))).unwrap_or((self.name(), 0))
    }

    /// The name without the rank.
    pub fn pod_name(&self) -> &str {
        self.ranked().0
    }

    /// Tells a pod's ports apart.
    pub fn rank(&self) -> u8 {
        self.ranked().1
    }

    pub fn namespace(&self) -> &str {
        &self.spec.namespace
    }

    pub fn address(&self) -> SocketAddr {
        self.spec.address
    }

    /// `ip:port`, with an IPv6 address in brackets.
    pub fn destination(&self) -> &str {
        &self.destination
    }

    pub fn labels(&self) -> &Labels {
        &self.spec.labels
    }

    /// Requests in flight here, of every model and from every replica.
    pub fn inflight(&self) -> u32 {
        self.own_inflight().saturating_add(self.inflight_elsewhere())
    }

    /// Those that other replicas have sent.
    pub fn inflight_elsewhere(&self) -> u32 {
        self.state.inflight_elsewhere.load(Relaxed)
    }

    /// Those that this process has sent.
    pub fn own_inflight(&self) -> u32 {
        self.state.inflight.load(Relaxed)
    }

    /// The tokens that the requests in flight are charged with.
    pub fn inflight_tokens(&self) -> u64 {
        self.state.tokens.load(Relaxed) + self.state.tokens_elsewhere.load(Relaxed)
    }

    /// Requests that have ever been counted here.
    pub fn requests(&self) -> u64 {
        self.own_requests() + self.state.requests_elsewhere.load(Relaxed)
    }

    pub fn own_requests(&self) -> u64 {
        self.state.requests.load(Relaxed)
    }

    pub fn moved_away(&self) -> u64 {
        self.state.moved_away.load(Relaxed)
    }

    /// The requests that a new one would meet here: ours, and those that we never saw.
    pub fn occupancy(&self) -> u32 {
        self.inflight().saturating_add(self.unseen())
    }

    pub fn unseen(&self) -> u32 {
        if self.is_measured() { self.state.unseen_count.load(Relaxed) } else { 0 }
    }

    /// Compares a scrape that has just ended with every request of ours that it could include.
    pub fn count_unseen(&self, reading: &Reading) {
        let ours = u64::from(reading.inflight) + (self.requests() - reading.requests);
        let surplus = (reading.load.requests() - ours as f64) as u32;
        let count = self.state.unseen.lock().observe(surplus, self.requests() > 0, reading.at);
        self.state.unseen_count.store(count, Relaxed);
    }

    pub fn backlog(&self) -> MutexGuard<'_, Backlog> {
        self.state.backlog.lock()
    }

    /// The size of its KV cache, if it has said.
    pub fn cache_tokens(&self) -> Option<u64> {
        self.reading().as_ref()?.cache_tokens
    }

    pub fn is_ejected(&self) -> bool {
        self.state.is_ejected.load(Relaxed)
    }

    /// Whether it is to be passed over. An ejected pod is not, while a probe is due.
    pub fn is_avoided(&self, now: Duration) -> bool {
        u128::from(self.state.avoid_until.load(Relaxed)) > now.as_nanos()
    }

    /// Notes that it is being sent a request.
    pub fn visit(&self, now: Duration) -> Visit {
        self.update_health(|health| health.visit(now))
    }

    /// Why it is out, and its latest change.
    pub fn health(&self) -> (Option<Cause>, Option<(Duration, Cause)>) {
        let health = self.state.health.lock();
        (health.ejection(), health.last_change())
    }

    pub(super) fn update_health<T>(&self, update: impl FnOnce(&mut Health) -> T) -> T {
        let mut health = self.state.health.lock();
        let outcome = update(&mut health);
        let until = health.avoid_until().as_nanos().try_into().unwrap_or(u64::MAX);
        self.state.avoid_until.store(until, Relaxed);
        self.state.is_ejected.store(health.ejection().is_some(), Relaxed);
        outcome
    }

    /// When it last had work, ours or another's. `None` if it never has.
    pub fn active_at(&self) -> Option<Duration> {
        Some(Duration::from_nanos(self.state.active_at.load(Relaxed))).filter(|at| !at.is_zero())
    }

    pub fn note_activity(&self, now: Duration) {
        self.state.active_at.fetch_max(now.as_nanos().max(1) as u64, Relaxed);
    }

    /// By its last word. If that is stale, what was ours then is known to have ended.
    pub fn engine_has_work(&self) -> bool {
        let load = self.reading().as_ref().map(|reading| reading.load).unwrap_or_default();
        load.requests() > if self.is_measured() { 0.0 } else { load.ours }
    }

    pub fn cache_id(&self) -> CacheId {
        CacheId(self.state.cache_id.load(Relaxed))
    }

    /// Notes that the engine has lost its cache.
    pub fn forget_cache(&self) {
        self.state.cache_id.store(next_id(), Relaxed);
    }

    /// The latest scrape that succeeded, however old.
    pub fn reading(&self) -> Guard<Option<Arc<Reading>>> {
        self.state.reading.load()
    }

    pub fn is_measured(&self) -> bool {
        self.state.is_measured.load(Relaxed)
    }

    /// The engine's own account of its load, unless that is stale.
    pub fn snapshot(&self) -> Option<Snapshot> {
        self.reading().as_ref().filter(|_| self.is_measured()).map(|reading| reading.load)
    }

    /// Takes a new scrape. Returns whether it shows that the engine has restarted.
    pub fn record(&self, mut reading: Reading) -> bool {
        let last = self.state.reading.load_full();
        let has_restarted =
            last.as_ref().is_some_and(|last| reading.totals.show_restart_since(&last.totals));
        if has_restarted {
            self.forget_cache();
        }
        let last = last.filter(|_| !has_restarted);
        reading.first_totals =
            last.as_ref().map_or(reading.totals, |last| last.first_totals.or(&reading.totals));
        let earlier = last.as_ref().map_or(reading.totals, |last| last.totals.or(&reading.totals));
        self.backlog().scraped(reading.totals.since(&earlier).first_tokens, reading.at);
        // Our own requests leave their exact times. This is for those that we did not see.
        let only_others = last
            .as_ref()
            .is_none_or(|last| last.requests == reading.requests && last.load.ours == 0.0);
        let prompt_tokens = reading.totals.prompt_tokens.unwrap_or(0.0);
        let is_first = last.is_none() && !has_restarted;
        let has_served =
            prompt_tokens > last.and_then(|last| last.totals.prompt_tokens).unwrap_or(0.0);
        if reading.load.requests() > reading.load.ours {
            self.note_activity(reading.at);
        } else if only_others && has_served {
            // A first scrape cannot say when, and must not overrule a replica that knows.
            self.note_activity(if is_first { Duration::ZERO } else { reading.at });
        }
        self.state.reading.store(Some(Arc::new(reading)));
        self.state.is_measured.store(true, Relaxed);
        self.state.last_scrape_failed.store(false, Relaxed);
        has_restarted
    }

    pub fn note_failed_scrape(&self) {
        self.state.last_scrape_failed.store(true, Relaxed);
    }

    pub fn last_scrape_failed(&self) -> bool {
        self.state.last_scrape_failed.load(Relaxed)
    }

    pub fn mark_unmeasured(&self) {
        self.state.is_measured.store(false, Relaxed);
        self.backlog().scraped(None, Duration::ZERO);
    }

    /// The models that it serves, as stated or else as learned. `None` if neither.
    pub fn models(&self) -> Option<Vec<String>> {
        match &self.spec.models {
            Some(stated) => Some(stated.iter().cloned().collect()),
            None => Some(self.state.model_list.load().ids()?.map(String::from).collect()),
        }
    }

    /// Pods whose models are unknown are taken to be alike.
    pub fn shares_a_model_with(&self, other: &Self) -> bool {
        match (self.models(), other.models()) {
            (Some(ours), Some(theirs)) => {
                ours.iter().any(|model| theirs.binary_search(model).is_ok())
            }
            (ours, theirs) => ours == theirs,
        }
    }

    pub fn has_known_models(&self) -> bool {
        self.spec.models.is_some() || self.state.model_list.load().ids().is_some()
    }

    /// Its `/v1/models`, if anyone may read that.
    pub fn public_list(&self) -> Option<Arc<ModelList>> {
        self.state.list_is_public.load(Relaxed).then(|| self.state.model_list.load_full())
    }

    /// Returns whether the names have changed, in which case the pool needs a new index.
    #[must_use]
    pub fn learn_models(&self, list: ModelList) -> bool {
        let before = self.models();
        self.state.model_list.store(Arc::new(list));
        self.state.list_is_public.store(true, Relaxed);
        before != self.models()
    }

    /// Keeps routing by the last list, but no longer shows it to clients.
    pub fn hide_models(&self) {
        self.state.list_is_public.store(false, Relaxed);
    }
}
