//! What all streams share, and the way from a whole request to its route.

use std::net::SocketAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;

use super::flight::Flight;
use super::incoming::Incoming;
use super::pending::{Pending, Placed, Queued};
use super::refusal::Refusal;
use super::reply::Directions;
use super::{Modes, Routing};
use crate::admission::{Arrival, Budget, Claim, Gate, LONGEST_WAIT, Rules};
use crate::clock;
use crate::observe::{Flow, FlowMetrics, Names, RequestMetrics, Sent, Tally};
use crate::request::{Body, Encoding, Headers, Outgoing};
use crate::schedule::{Pick, Prompt, Request, Trace};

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
    gate: Gate<Queued>,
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
            gate,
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
            || routing.describe(headers, "").rewrite.is_some()
    }

    /// Picks an endpoint for a request whose body is yet to come.
    pub(super) fn reserve(&self, incoming: &Incoming) -> Result<(Pick, Directions), Refusal> {
        let routing = self.routing();
        let request = Request {
            subset: incoming.subset.as_ref(),
            is_reservation: true,
            ..routing.describe(&incoming.headers, "")
        };
        let mut trace = self.trace();
        let pick = pick(&routing, request, &mut trace)
            .map_err(|cause| self.refuse(&incoming.headers, "", cause))?;
        let directions = routing.directions(&incoming.headers, &pick, trace);
        Ok((pick, directions))
    }

    /// `expand` makes a compressed body go on expanded, even if it is not edited.
    pub(super) async fn route(
        self: Arc<Self>,
        incoming: Incoming,
        expand: bool,
    ) -> Result<(Flight, Route), Refusal> {
        let (routing, Incoming { arrived, headers, subset, body, mut claim }) =
            (self.routing(), incoming);
        let (body_bytes, reads_usage) = (body.len(), routing.handling.reads_bodies);
        let body = match routing.handling.reads_bodies {
            true => Body::read(body, &headers, self.settings.max_body_bytes)
                .map_err(|cause| self.refuse(&headers, "", cause.into()))?,
            false => Body::opaque(body),
        };
        let refuse = |cause| Err(self.refuse(&headers, body.model(), cause));
        match body.expanded_bytes() {
            Some(bytes) if !claim.grow(bytes, clock::now()) => return refuse(Refusal::OutOfMemory),
            // Its `content-encoding` has gone ahead, removed.
            None if expand && headers.encoding().is_some_and(|it| it != Encoding::Unknown) => {
                return refuse(Refusal::Corrupt);
            }
            _ => {}
        }
        let prompt = self.prepare(&routing, &headers, &body).await;
        let pending = Pending::new(headers, subset, body, prompt);
        let (pending, placed) = match routing.handling.queue.clone() {
            Some(rules) => self.queue(&routing, pending, body_bytes, &rules).await?,
            None => {
                let placed = self.place(&routing, pending.request(&routing));
                (pending, placed)
            }
        };
        let Pending { headers, mut body, .. } = pending;
        let (routing, pick, trace) =
            placed.map_err(|cause| self.refuse(&headers, body.model(), cause))?;
        let request = routing.describe(&headers, body.model());

        let lease = &pick.primary.lease;
        let names = Names { target: lease.model(), ..routing.names(&request) };
        if let Some(origin) = &pick.split {
            self.metrics.count_rewrite(origin, &names);
        }
        let sent = Sent { arrived, body_bytes, asks_to_stream: body.asks_to_stream(), reads_usage };
        let tally =
            Tally::new(self.metrics.clone(), &names, !lease.endpoint().has_known_models(), sent);

        let priority = routing.handling.engine_priority.map(|it| it.of(request.priority));
        body.set_model(lease.model());
        priority.into_iter().for_each(|priority| body.set_priority(priority));
        if expand {
            body.discard_original();
        }
        let (body, mut directions) = (body.finish(), routing.directions(&headers, &pick, trace));
        if body.edited {
            directions.changes.remove_if_present(&headers, "content-encoding");
            if headers.contains("content-length") {
                directions.changes.set("content-length", body.bytes.len().to_string());
            }
        }
        Ok((Flight::new(tally, pick), Route { directions, body, claim }))
    }

    async fn prepare(&self, routing: &Routing, headers: &Headers, body: &Body) -> Prompt {
        let Some(producer) = &routing.handling.tokens else { return Prompt::default() };
        let (tokens, has_failed) =
            producer.produce(body, headers, routing.scheduler.plan.tokens_to_keep()).await;
        self.metrics.failed_renders.inc_by(has_failed.into());
        let mut prompt = routing.scheduler.prepare(
            &routing.describe(headers, body.model()),
            &tokens,
            body.cache_salt(),
        );
        prompt.output_limit = body.output_limit();
        prompt
    }

    /// Waits for its turn and for room.
    async fn queue(
        self: &Arc<Self>,
        routing: &Routing,
        pending: Pending,
        bytes: usize,
        rules: &Rules,
    ) -> Result<(Pending, Placed), Refusal> {
        let names = routing.names(&routing.describe(&pending.headers, pending.body.model()));
        let (stay, tenant) =
            (self.flow_metrics.begin(&self.metrics, &names), names.tenant.to_owned());
        let arrival = Arrival { tenant: &tenant, ..pending.arrival(routing, bytes) };
        let job = Queued {
            router: self.clone(),
            request: pending.into(),
            flow: stay.flow.clone(),
            arrived: arrival.at,
            bytes,
        };
        let (job, outcome) = self.gate.admit(job, arrival, rules).await.ok_or(Refusal::Internal)?;
        stay.end(outcome.as_ref().map(Result::is_ok).map_err(|cause| *cause));
        Ok((*job.request, outcome.unwrap_or_else(|cause| Err(cause.into()))))
    }

    /// Picks, and records the attempt unless the request is to go on waiting.
    pub(super) fn place(&self, routing: &Arc<Routing>, request: Request<'_>) -> Placed {
        let (mut trace, start) = (self.trace(), Instant::now());
        let (outcome, picks) = (pick(routing, request, &mut trace), &self.metrics.picks);
        let took = start.elapsed();
        match &outcome {
            Ok(pick) => {
                let model = self.metrics.model(pick.primary.lease.model());
                picks.record(model, took, &trace, (&routing.scheduler.plan, request.prompt, pick));
            }
            Err(Refusal::NoCandidate(cause)) if routing.keeps_waiting(*cause) => {}
            Err(_) => picks.record_failure(self.metrics.model(request.model), took, &trace),
        }
        outcome.map(|pick| (routing.clone(), pick, trace))
    }

    fn trace(&self) -> Trace {
        Trace { totals: self.settings.emits_scores.then(Vec::new), ..Trace::default() }
    }

    /// Counts a refusal, and hands it back.
    pub(super) fn refuse(&self, headers: &Headers, model: &str, refusal: Refusal) -> Refusal {
        let routing = self.routing();
        self.metrics
            .count_error(&routing.names(&routing.describe(headers, model)), refusal.metric_code());
        refusal
    }

    /// Counts a request that Envoy sent to `address` without asking.
    pub(super) fn adopt(&self, address: SocketAddr, arrived: Instant) -> Flight {
        let sent = Sent { arrived, body_bytes: 0, asks_to_stream: false, reads_usage: true };
        let tally = Tally::new(self.metrics.clone(), &Names::default(), false, sent);
        Flight::new(tally, self.routing().scheduler.adopt(address, clock::now()))
    }
}

/// A plugin that panics fails this request alone: plugins run before anything is counted, and the
/// pool's lock is not poisoned.
fn pick(routing: &Routing, request: Request<'_>, trace: &mut Trace) -> Result<Pick, Refusal> {
    let outcome = catch_unwind(AssertUnwindSafe(|| routing.scheduler.pick(request, trace)));
    Ok(outcome.map_err(|_| Refusal::Internal)??)
}
