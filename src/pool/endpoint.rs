//! One model server: what discovery says of it, and the counters that outlive those facts.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

/// Kubernetes-style labels.
pub type Labels = BTreeMap<String, String>;

/// What discovery knows about an endpoint.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EndpointSpec {
    pub name: String,
    pub namespace: String,
    pub address: SocketAddr,
    pub labels: Labels,
}

/// Never reused, so a replaced pod inherits nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct EndpointId(u64);

/// A model server that requests are counted on.
#[derive(Debug)]
pub struct Endpoint {
    spec: EndpointSpec,
    /// The address as Envoy wants it, formatted once.
    destination: String,
    /// False for a pod that served a request although discovery never named it.
    listed: bool,
    counters: Arc<Counters>,
}

/// Written only under the ledger's lock; atomic so that reading needs none.
#[derive(Debug)]
pub(super) struct Counters {
    id: EndpointId,
    pub(super) inflight: AtomicU32,
}

impl Counters {
    fn new() -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = EndpointId(NEXT_ID.fetch_add(1, Relaxed));
        Arc::new(Self { id, inflight: AtomicU32::new(0) })
    }
}

impl Endpoint {
    fn with_counters(spec: EndpointSpec, listed: bool, counters: Arc<Counters>) -> Arc<Self> {
        Arc::new(Self { destination: spec.address.to_string(), spec, listed, counters })
    }

    pub(super) fn new(spec: EndpointSpec) -> Arc<Self> {
        Self::with_counters(spec, true, Counters::new())
    }

    pub(super) fn unlisted(address: SocketAddr) -> Arc<Self> {
        let (name, namespace) = (address.to_string(), String::new());
        let spec = EndpointSpec { name, namespace, address, labels: Labels::new() };
        Self::with_counters(spec, false, Counters::new())
    }

    /// The same endpoint with new facts.
    pub(super) fn updated(self: Arc<Self>, spec: EndpointSpec) -> Arc<Self> {
        if self.listed && self.spec == spec {
            return self;
        }
        Self::with_counters(spec, true, self.counters.clone())
    }

    /// Whether `spec` describes this very server, rather than its replacement.
    pub(super) fn is_same_as(&self, spec: &EndpointSpec) -> bool {
        let same_name = self.spec.name == spec.name && self.spec.namespace == spec.namespace;
        self.spec.address == spec.address && (same_name || !self.listed)
    }

    pub(super) fn id(&self) -> EndpointId {
        self.counters.id
    }

    pub(super) fn counters(&self) -> &Counters {
        &self.counters
    }

    pub(super) fn is_listed(&self) -> bool {
        self.listed
    }

    pub fn name(&self) -> &str {
        &self.spec.name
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

    /// Requests in flight here, of every model.
    pub fn inflight(&self) -> u32 {
        self.counters.inflight.load(Relaxed)
    }
}
