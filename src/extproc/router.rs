//! What all streams share.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;

use super::flight::Flight;
use super::incoming::Incoming;
use super::pending::Queued;
use super::refusal::Refusal;
use super::reply::Directions;
use super::sampling::Lottery;
use super::{Modes, Routing};
use crate::admission::{Budget, Claim, Gate, LONGEST_WAIT};
use crate::clock;
use crate::observe::{Decisions, Entry, Flow, FlowMetrics, Names, RequestMetrics, Sent, Tally};
use crate::request::{Headers, Outgoing};
use crate::schedule::Request;

/// What a route may take apart from the queue, as for rendering.
const SLACK: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// Used when Envoy sends no `protocol_config`.
    pub assumed_modes: Modes,
    pub max_body_bytes: usize,
    pub memory_budget: usize,
    pub honours_subset: bool,
    pub emits_scores: bool,
    /// Of the responses whose bodies Envoy would not send, ask for one in this many; 0 for none.
    pub sample_one_in: u32,
}

pub struct Router {
    routing: ArcSwap<Routing>,
    pub(super) settings: Settings,
    pub(crate) metrics: Arc<RequestMetrics>,
    pub(crate) flow_metrics: FlowMetrics,
    pub(crate) budget: Arc<Budget>,
    pub(crate) decisions: Arc<Decisions>,
    pub(super) gate: Gate<Queued>,
    pub(super) lottery: Lottery,
}

pub(super) struct Route {
    pub(super) directions: Directions,
    pub(super) body: Outgoing,
    pub(super) claim: Claim,
}

impl Router {
    pub(crate) fn new(
        routing: Routing,
        settings: Settings,
        metrics: Arc<RequestMetrics>,
        flow_metrics: FlowMetrics,
    ) -> Self {
        // A full queue leaves room for requests that can go at once, or that outrank it.
        let gate = Gate::new(routing.scheduler.pool.clone(), settings.memory_budget as u64 / 4 * 3);
        let budget = Budget::new(settings.memory_budget);
        routing.handling.queue.iter().for_each(|rules| gate.set_rules(rules.clone()));
        Self {
            routing: ArcSwap::from_pointee(routing),
            settings,
            metrics,
            flow_metrics,
            budget,
            decisions: Arc::default(),
            gate,
            lottery: Lottery::new(settings.sample_one_in),
        }
    }

    pub fn routing(&self) -> Arc<Routing> {
        self.routing.load_full()
    }

    pub(crate) fn set_routing(&self, routing: Routing) {
        let rules = routing.handling.queue.clone();
        self.routing.store(routing.into());
        rules.into_iter().for_each(|rules| self.gate.set_rules(rules));
    }

    /// Lets queued requests go as room comes. It needs a thread of its own.
    pub(crate) fn dispatch(&self) -> ! {
        self.gate.run()
    }

    /// The labels and size of each request in the queue.
    pub(crate) fn waiting(&self) -> Vec<(Flow, usize)> {
        let mut waiting = Vec::new();
        self.gate.for_each(|it| waiting.push((it.flow.clone(), it.bytes)));
        waiting
    }

    pub(crate) fn queue_length(&self) -> usize {
        let mut length = 0;
        self.gate.for_each(|_| length += 1);
        length
    }

    /// The longest that a route can take, even if a reload lengthens the wait.
    pub(super) fn patience(&self) -> Duration {
        SLACK + self.routing().handling.queue.as_ref().map_or(Duration::ZERO, |_| LONGEST_WAIT)
    }

    /// The answer, if `request` asks for the list of models and we can give it.
    pub(super) fn catalog(&self, request: &Incoming) -> Option<String> {
        let Incoming { headers, subset, .. } = request;
        let is_asked =
            headers.get(":method") == Some("GET") && headers.path().ends_with("/v1/models");
        let request = Request { subset: subset.as_ref(), ..Default::default() };
        is_asked.then(|| self.routing().scheduler.catalog(&request))?
    }

    /// Whether a request with these headers could need an edit to its body.
    pub(super) fn may_rewrite(&self, headers: &Headers) -> bool {
        let routing = self.routing();
        !routing.scheduler.plan.aliases.is_empty()
            || routing.handling.engine_priority.is_some()
            || routing.rewrite(headers).is_some()
    }

    /// Counts and records the refusal of a request that has no record yet, and hands it back.
    pub(super) fn refuse(&self, headers: &Headers, model: &str, refusal: Refusal) -> Refusal {
        let routing = self.routing();
        let description = routing.describe(headers);
        let request = description.request(headers, model);
        let entry = self.decisions.open(&request, routing.config_hash, Instant::now());
        self.count_refusal(&routing, &request, entry, refusal)
    }

    pub(super) fn count_refusal(
        &self,
        routing: &Routing,
        request: &Request<'_>,
        entry: Entry,
        refusal: Refusal,
    ) -> Refusal {
        self.metrics.count_error(&routing.names(request), refusal.metric_code());
        let refused = refusal.for_record();
        entry.update(|record| record.refused(refused));
        refusal
    }

    /// Counts a request that Envoy sent to `address` without asking.
    pub(super) fn adopt(&self, address: SocketAddr, request: &Incoming) -> Flight {
        let sent = Sent {
            arrived: request.arrived,
            body_bytes: 0,
            asks_to_stream: false,
            reads_usage: true,
        };
        let tally = Tally::new(self.metrics.clone(), &Names::default(), false, sent);
        let pick = self.routing().scheduler.adopt(address, clock::now());
        Flight::new(tally, self.record_unread(request), pick)
    }

    /// Opens the record of a request whose response has come before its body.
    pub(super) fn record_unread(&self, Incoming { headers, arrived, .. }: &Incoming) -> Entry {
        let routing = self.routing();
        let description = routing.describe(headers);
        self.decisions.open(&description.request(headers, ""), routing.config_hash, *arrived)
    }
}
