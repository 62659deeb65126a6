//! A request that has been read, and has yet to be placed.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use foldhash::quality::FixedState;

use super::refusal::Refusal;
use super::routing::Description;
use super::{Router, Routing, SLO_HEADERS};
use crate::admission::{Arrival, Job};
use crate::clock;
use crate::observe::{Attempt, Flow};
use crate::request::{Body, Headers};
use crate::schedule::{NoCandidate, Pass, Pick, Prompt, Request, Subset, Trace};

/// How much of each end of a body tells it from others.
const FINGERPRINT_BYTES: usize = 512;

pub(super) struct Pending {
    /// What was in force for the latest attempt to place it.
    pub(super) routing: Arc<Routing>,
    description: Description,
    pub(super) headers: Headers,
    pub(super) subset: Option<Subset>,
    pub(super) body: Body,
    pub(super) prompt: Prompt,
    /// Of that attempt.
    pub(super) trace: Trace,
    pub(super) picking: Duration,
    seed: u64,
    fingerprint: Option<u64>,
}

pub(super) type Placed = Result<Pick, Refusal>;

/// The same for a retry. `None` for a request that runs no model, even if the engine answers it
/// with 500, as llama.cpp does broken JSON.
fn fingerprint(headers: &Headers, body: &Body) -> Option<u64> {
    (headers.get(":method") == Some("POST") && !body.is_broken_json()).then(|| {
        let bytes = body.plain();
        let end = bytes.len().min(FINGERPRINT_BYTES);
        let length = headers.parse("content-length").unwrap_or(bytes.len());
        FixedState::default().hash_one((
            headers.path(),
            length,
            &bytes[..end],
            &bytes[bytes.len() - end..],
        ))
    })
}

impl Pending {
    pub(super) fn new(
        routing: Arc<Routing>,
        headers: Headers,
        subset: Option<Subset>,
        body: Body,
    ) -> Self {
        Self {
            description: routing.describe(&headers),
            fingerprint: fingerprint(&headers, &body),
            routing,
            headers,
            subset,
            body,
            prompt: Prompt::default(),
            trace: Trace::default(),
            picking: Duration::ZERO,
            seed: fastrand::u64(..),
        }
    }

    /// Without the time.
    pub(super) fn request(&self) -> Request<'_> {
        Request {
            subset: self.subset.as_ref(),
            prompt: &self.prompt,
            fingerprint: self.fingerprint,
            seed: Some(self.seed),
            ..self.description.request(&self.headers, self.body.model())
        }
    }

    /// Works out its prompt. Returns whether rendering was tried and failed.
    pub(super) async fn prepare(&mut self) -> bool {
        let Routing { scheduler, handling, .. } = &*self.routing;
        let Some(producer) = &handling.tokens else { return false };
        let (tokens, has_failed) =
            producer.produce(&self.body, &self.headers, scheduler.plan.tokens_to_keep()).await;
        self.prompt = scheduler.prepare(&self.request(), &tokens, self.body.cache_salt());
        self.prompt.output_limit = self.body.output_limit();
        has_failed
    }

    /// Hands over what its record is to say of the latest attempt.
    pub(super) fn take_attempt(&mut self, queued: Option<Duration>) -> Attempt {
        Attempt {
            notes: self.trace.notes.take().unwrap_or_default(),
            config: self.routing.config_hash,
            prompt_tokens: self.prompt.tokens,
            picking: self.picking,
            queued,
        }
    }

    /// Its tenant is left out, as that has to outlive it.
    pub(super) fn arrival(&self, bytes: usize) -> Arrival<'static> {
        let request = self.request();
        let model = self.routing.scheduler.plan.aliases.wanted(&request);
        let slo = SLO_HEADERS.iter().find_map(|name| self.headers.parse::<f64>(name));
        Arrival {
            priority: request.priority,
            tenant: "",
            lane: FixedState::default().hash_one((model, &self.subset)),
            bytes: bytes as u64,
            slo: slo.and_then(|millis| Duration::try_from_secs_f64(millis / 1000.0).ok()),
            work: self.prompt.least_work(),
            at: clock::now(),
        }
    }
}

/// A request in the flow-control queue.
pub(super) struct Queued {
    pub(super) router: Arc<Router>,
    pub(super) request: Box<Pending>,
    pub(super) flow: Flow,
    pub(super) bytes: usize,
    pub(super) arrived: Duration,
}

impl Job for Queued {
    type Done = Placed;

    fn attempt(&mut self, pass: &Pass) -> Result<Placed, NoCandidate> {
        let (routing, pending) = (self.router.routing(), &mut *self.request);
        if !Arc::ptr_eq(&routing, &pending.routing) {
            pending.description = routing.describe(&pending.headers);
            pending.routing = routing.clone();
        }
        // After the pass that its arrival starts, others may have been placed since the look-up.
        if pass.now != self.arrived {
            pending.prompt.look_up(&routing.scheduler.pool.members());
        }
        let hold_until =
            self.arrived + routing.handling.queue.as_ref().map_or(Duration::ZERO, |it| it.max_hold);
        match self.router.place(pending, Some(pass), hold_until) {
            Err(Refusal::NoCandidate(cause)) if routing.keeps_waiting(cause) => Err(cause),
            placed => Ok(placed),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::load;
    use crate::extproc::{BodyMode, Modes, Settings};
    use crate::observe::{FlowMetrics, RequestMetrics};
    use crate::pool::fixtures::pool;

    #[tokio::test]
    async fn only_an_attempt_after_the_arrival_looks_the_prompt_up_again() {
        let (pool, config, registry) = (pool(1), load("").unwrap(), prometheus::Registry::new());
        let settings = Settings {
            assumed_modes: Modes { request: BodyMode::None, response: BodyMode::None },
            max_body_bytes: 9999,
            memory_budget: 99999,
            honours_subset: false,
            emits_scores: false,
            sample_one_in: 0,
        };
        let metrics = Arc::new(RequestMetrics::register(pool.clone(), &registry).unwrap());
        let flows = FlowMetrics::register("", &registry).unwrap();
        let flow = flows.begin(&metrics, &Default::default()).flow.clone();
        let router = Arc::new(Router::new(
            Routing::new(pool, config.plan, config.handling),
            settings,
            metrics,
            flows,
        ));
        let body = format!(r#"{{"prompt":"{}"}}"#, "a".repeat(4000));
        let body = Body::read(body.into(), Headers::NONE, 9999).unwrap();
        let mut request = Box::new(Pending::new(router.routing(), Headers::default(), None, body));
        request.prepare().await;
        let arrived = Duration::from_secs(1);
        let mut job = Queued { router, request, flow, bytes: 0, arrived };
        // Each attempt leaves the prompt on the pod, for a later look-up to find.
        let finds_it = |now| {
            job.attempt(&Pass { now, held: Vec::new() }).unwrap().unwrap();
            job.request.prompt.lookups("").any(|it| it.matches.most_tokens() > 0)
        };
        assert_eq!([arrived, arrived, arrived * 2].map(finds_it), [false, false, true]);
    }

    #[test]
    fn the_answer_to_broken_json_says_nothing_of_a_pod() {
        let post = [(":method", "POST")].into_iter().collect();
        let counts = |text: &str| fingerprint(&post, &crate::request::tests::body(text)).is_some();
        assert_eq!([r#"{"model":"#, "{}", "", "binary"].map(counts), [false, true, true, true]);
    }
}
