//! What is kept of one request: no part of its prompt, and of its headers only what routes it.

use std::fmt;
use std::time::{Duration, Instant};

use xxhash_rust::xxh3::xxh3_64;

use crate::config::Config;
use crate::pool::{Endpoint, EndpointId};
use crate::schedule::{Notes, PodName, Request, Text, Texts};

/// The same for configs that differ only in their layout, comments and stated defaults.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ConfigHash(u32);

impl ConfigHash {
    pub(crate) fn of(config: &Config) -> Self {
        Self(xxh3_64(config.effective.to_string().as_bytes()) as u32)
    }
}

impl fmt::Display for ConfigHash {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:08x}", self.0)
    }
}

/// The last try at placing a request.
#[derive(Clone, Default)]
pub(crate) struct Attempt {
    pub(crate) notes: Notes,
    pub(crate) config: Option<ConfigHash>,
    pub(crate) prompt_tokens: u64,
    pub(crate) picking: Duration,
    /// `None` without flow control.
    pub(crate) queued: Option<Duration>,
}

/// An answer of our own.
pub(crate) struct Refused {
    pub(crate) status: u16,
    pub(crate) code: &'static str,
    pub(crate) message: String,
}

#[derive(Clone)]
pub(crate) struct Record {
    pub(super) texts: Texts,
    id: Text,
    pub(super) path: Text,
    pub(super) model: Text,
    pub(super) tenant: Text,
    pub(super) priority: i32,
    pub(super) attempt: Attempt,
    /// The pick, until Envoy says who served.
    pub(super) pod: Option<(EndpointId, PodName)>,
    pub(super) status: Option<u16>,
    /// Its code and message.
    pub(super) refusal: Option<(&'static str, Text)>,
    pub(super) arrived: Instant,
    pub(super) answered: Option<Instant>,
    pub(super) ended: Option<Instant>,
}

impl Record {
    pub(crate) fn new(request: &Request<'_>, config: Option<ConfigHash>, arrived: Instant) -> Self {
        let mut texts = Texts::with_capacity(160);
        Self {
            id: texts.add(request.headers.get("x-request-id").unwrap_or_default()),
            path: texts.add(request.headers.path()),
            model: texts.add(request.model),
            tenant: texts.add(request.tenant),
            texts,
            priority: request.priority,
            attempt: Attempt { config, ..Attempt::default() },
            pod: None,
            status: None,
            refusal: None,
            arrived,
            answered: None,
            ended: None,
        }
    }

    /// A copy in the buffers of `old`. Freeing those instead would hand each request memory that
    /// has left the processor's cache.
    pub(super) fn copy_over(&self, old: Self) -> Self {
        let notes = self.attempt.notes.copy_over(old.attempt.notes);
        Self {
            texts: self.texts.copy_over(old.texts),
            attempt: Attempt { notes, ..self.attempt },
            ..*self
        }
    }

    pub(crate) fn attempted(&mut self, attempt: Attempt) {
        self.attempt = attempt;
    }

    pub(crate) fn sent_to(&mut self, pod: &Endpoint) {
        if self.pod.is_none_or(|(id, _)| id != pod.id()) {
            self.pod = Some((pod.id(), self.texts.add_pod(pod)));
        }
    }

    pub(crate) fn answered(&mut self, status: u16) {
        (self.status, self.answered) = (Some(status), Some(Instant::now()));
    }

    pub(crate) fn refused(&mut self, Refused { status, code, message }: Refused) {
        (self.status, self.refusal) = (Some(status), Some((code, self.texts.add(&message))));
    }

    pub(super) fn id(&self) -> &str {
        &self.texts[self.id]
    }

    pub(super) fn has_failed(&self) -> bool {
        self.status.map_or(self.ended.is_some(), |status| status >= 400)
    }

    pub(super) fn pod_at_fault(&self) -> Option<EndpointId> {
        self.pod.filter(|_| self.status >= Some(500)).map(|(id, _)| id)
    }
}
