//! A request on its way to a pod. It is counted and measured for as long as this lives.

use std::time::Instant;

use super::BodyMode;
use super::reply::Changes;
use crate::clock;
use crate::observe::{Entry, Tally};
use crate::request::Headers;
use crate::schedule::{Answer, Pick};

pub(super) struct Flight {
    /// These two first, so that whoever sees the count end also sees the figures and the record.
    pub(super) tally: Tally,
    entry: Entry,
    pub(super) pick: Pick,
    has_begun: bool,
}

impl Flight {
    pub(super) fn new(tally: Tally, entry: Entry, pick: Pick) -> Self {
        Self { tally, entry, pick, has_begun: false }
    }

    /// Takes the response's headers, and returns those to add.
    pub(super) fn answered(&mut self, status: u16, headers: &Headers, mode: BodyMode) -> Changes {
        self.tally.response_headers(status, headers, mode == BodyMode::Buffered);
        self.entry.update(|record| {
            record.sent_to(self.pick.primary.lease.endpoint());
            record.answered(status);
        });
        let mut changes = Changes::default();
        let answer =
            Answer { status, has_retry_after: headers.contains("retry-after"), at: clock::now() };
        for (name, value) in self.pick.answered(answer) {
            changes.set(&name, value);
        }
        changes
    }

    pub(super) fn chunk(&mut self, chunk: &[u8], mode: BodyMode, now: Instant) {
        // Envoy can be set to send a response's body without its headers.
        if !self.tally.has_response() {
            self.answered(200, Headers::NONE, mode);
        }
        if !chunk.is_empty() && !std::mem::replace(&mut self.has_begun, true) {
            self.pick.first_token(clock::now());
        }
        self.tally.response_chunk(chunk, now);
    }
}
