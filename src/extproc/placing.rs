//! The way from a whole request to its route.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::flight::Flight;
use super::incoming::Incoming;
use super::pending::{Pending, Placed, Queued};
use super::refusal::Refusal;
use super::reply::Directions;
use super::router::Route;
use super::{Router, Routing};
use crate::admission::{Arrival, Rules};
use crate::clock;
use crate::observe::{Attempt, Names, Sent, Tally};
use crate::request::{Body, Encoding, Headers};
use crate::schedule::{NoCandidate, Notes, Pass, Pick, Request, Trace};

impl Router {
    /// Picks an endpoint for a request whose body is yet to come.
    pub(super) fn reserve(&self, incoming: &Incoming) -> Result<(Pick, Directions), Refusal> {
        let (routing, Incoming { headers, subset, arrived, .. }) = (self.routing(), incoming);
        let (description, mut trace) = (routing.describe(headers), self.trace());
        let request = Request {
            subset: subset.as_ref(),
            is_reservation: true,
            now: clock::now(),
            ..description.request(headers, "")
        };
        let pick = guarded(|| routing.scheduler.pick(request, &mut trace)).map_err(|cause| {
            let (config, notes) = (routing.config_hash, trace.notes.take().unwrap_or_default());
            let entry = self.decisions.open(&request, config, *arrived);
            entry.update(|it| it.attempted(Attempt { notes, config, ..Attempt::default() }));
            self.count_refusal(&routing, &request, entry, cause)
        })?;
        let directions = routing.directions(headers, &pick, trace.totals);
        Ok((pick, directions))
    }

    pub(super) fn read(
        &self,
        routing: &Routing,
        bytes: Vec<u8>,
        headers: &Headers,
    ) -> Result<Body, Refusal> {
        Ok(match routing.handling.reads_bodies {
            true => Body::read(bytes, headers, self.settings.max_body_bytes)?,
            false => Body::opaque(bytes),
        })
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
        let body = self
            .read(&routing, body, &headers)
            .map_err(|cause| self.refuse(&headers, "", cause))?;
        let refuse = |cause| Err(self.refuse(&headers, body.model(), cause));
        match body.expanded_bytes() {
            Some(bytes) if !claim.grow(bytes, clock::now()) => return refuse(Refusal::OutOfMemory),
            // Its `content-encoding` has gone ahead, removed.
            None if expand && headers.encoding().is_some_and(|it| it != Encoding::Unknown) => {
                return refuse(Refusal::Corrupt);
            }
            _ => {}
        }
        let mut pending = Pending::new(routing, headers, subset, body);
        let entry = self.decisions.open(&pending.request(), pending.routing.config_hash, arrived);
        if pending.prepare().await {
            self.metrics.failed_renders.inc();
        }
        let (placed, queued) = match pending.routing.handling.queue.clone() {
            Some(rules) => {
                let start = Instant::now();
                let (released, placed) = self.queue(pending, body_bytes, &rules).await?;
                pending = released;
                (placed, Some(start.elapsed()))
            }
            None => (self.place(&mut pending, None, Duration::ZERO), None),
        };
        let attempt = pending.take_attempt(queued);
        entry.update(|record| {
            record.attempted(attempt);
            placed.iter().for_each(|pick| record.sent_to(pick.primary.lease.endpoint()));
        });
        let (routing, request) = (&pending.routing, pending.request());
        let pick = match placed {
            Ok(pick) => pick,
            Err(cause) => return Err(self.count_refusal(routing, &request, entry, cause)),
        };

        let lease = &pick.primary.lease;
        let names = Names { target: lease.model(), ..routing.names(&request) };
        if let Some(origin) = &pick.split {
            self.metrics.count_rewrite(origin, &names);
        }
        let sent = Sent {
            arrived,
            body_bytes,
            asks_to_stream: pending.body.asks_to_stream(),
            reads_usage,
        };
        let tally =
            Tally::new(self.metrics.clone(), &names, !lease.endpoint().has_known_models(), sent);

        let priority = routing.handling.engine_priority.map(|it| it.of(request.priority));
        let Pending { routing, headers, mut body, trace, .. } = pending;
        body.set_model(lease.model());
        priority.into_iter().for_each(|priority| body.set_priority(priority));
        if expand {
            body.discard_original();
        }
        let (body, mut directions) =
            (body.finish(), routing.directions(&headers, &pick, trace.totals));
        if let Some(parent) = entry.traceparent() {
            directions.changes.set("traceparent", parent);
        }
        if body.edited {
            directions.changes.remove_if_present(&headers, "content-encoding");
            if headers.contains("content-length") {
                directions.changes.set("content-length", body.bytes.len().to_string());
            }
        }
        Ok((Flight::new(tally, entry, pick), Route { directions, body, claim }))
    }

    /// Waits for its turn and for room.
    async fn queue(
        self: &Arc<Self>,
        pending: Pending,
        bytes: usize,
        rules: &Rules,
    ) -> Result<(Pending, Placed), Refusal> {
        let names = pending.routing.names(&pending.request());
        let (stay, tenant) =
            (self.flow_metrics.begin(&self.metrics, &names), names.tenant.to_owned());
        let arrival = Arrival { tenant: &tenant, ..pending.arrival(bytes) };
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
    pub(super) fn place(
        &self,
        pending: &mut Pending,
        pass: Option<&Pass>,
        hold_until: Duration,
    ) -> Placed {
        let (routing, request) = (
            &pending.routing,
            Request { pass, hold_until, now: clock::now(), ..pending.request() },
        );
        let (mut trace, picks, start) = (self.trace(), &self.metrics.picks, Instant::now());
        let outcome = guarded(|| routing.scheduler.pick(request, &mut trace));
        let took = start.elapsed();
        match &outcome {
            Ok(pick) => {
                let model = self.metrics.model(pick.primary.lease.model());
                picks.record(model, took, &trace, (&routing.scheduler.plan, request.prompt, pick));
            }
            Err(Refusal::NoCandidate(cause)) if routing.keeps_waiting(*cause) => {}
            Err(_) => picks.record_failure(self.metrics.model(request.model), took, &trace),
        }
        (pending.trace, pending.picking) = (trace, took);
        outcome
    }

    fn trace(&self) -> Trace {
        let notes = self.decisions.are_kept().then(Notes::default);
        Trace { totals: self.settings.emits_scores.then(Vec::new), notes, ..Trace::default() }
    }
}

/// A plugin that panics fails this request alone: plugins run before anything is counted, and the
/// pool's lock is not poisoned.
pub(super) fn guarded<T>(pick: impl FnOnce() -> Result<T, NoCandidate>) -> Result<T, Refusal> {
    Ok(catch_unwind(AssertUnwindSafe(pick)).map_err(|_| Refusal::Internal)??)
}
