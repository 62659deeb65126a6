//! What would become of a request now. Nothing is counted, queued or remembered.

use std::time::Instant;

use super::Router;
use super::pending::Pending;
use super::placing::guarded;
use super::refusal::Refusal;
use crate::clock;
use crate::observe::{Explanation, Record};
use crate::request::{Body, Headers};
use crate::schedule::{Request, Trace};

impl Router {
    pub(crate) fn max_body_bytes(&self) -> usize {
        self.settings.max_body_bytes
    }

    pub(crate) async fn rehearse(&self, headers: Headers, bytes: Vec<u8>) -> Explanation {
        let (routing, arrived) = (self.routing(), Instant::now());
        let (body, readable) = match self.read(&routing, bytes, &headers) {
            Ok(body) => (body, Ok(())),
            Err(cause) => (Body::default(), Err(cause)),
        };
        let mut pending = Pending::new(routing.clone(), headers, None, body);
        pending.prepare().await;
        let request = Request { now: clock::now(), ..pending.request() };
        let (mut record, mut trace) =
            (Record::new(&request, routing.config_hash, arrived), Trace::with_notes());
        let start = Instant::now();
        let outcome =
            readable.and_then(|()| guarded(|| routing.scheduler.rehearse(request, &mut trace)));
        (pending.trace, pending.picking) = (trace, start.elapsed());
        record.attempted(pending.take_attempt(None));
        match outcome {
            Ok(pod) => record.sent_to(&pod),
            Err(Refusal::NoCandidate(cause)) if routing.keeps_waiting(cause) => {}
            Err(refusal) => record.refused(refusal.for_record()),
        }
        Explanation::of_rehearsal(&record)
    }
}
