//! Asks an Envoy that sends no response bodies for a few of them, to measure.
//!
//! Envoy never says whether it follows a mode override, so nothing may wait for the chunks.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use envoy_types::pb::envoy::extensions::filters::http::ext_proc::v3::ProcessingMode;
use envoy_types::pb::envoy::extensions::filters::http::ext_proc::v3::processing_mode::{
    BodySendMode, HeaderSendMode,
};
use envoy_types::pb::envoy::service::ext_proc::v3::ProtocolConfiguration;
use xxhash_rust::xxh3::xxh3_64;

/// Exactly one of each `one_in` responses wins, so that the cost of samples is steady. Which one
/// varies, since a fixed place could fall into step with a client that takes turns between models.
pub(super) struct Lottery {
    one_in: u64,
    entries: AtomicU64,
}

impl Lottery {
    pub(super) fn new(one_in: u32) -> Self {
        Self { one_in: one_in.into(), entries: AtomicU64::new(0) }
    }

    fn enter(&self) -> bool {
        let number = self.entries.fetch_add(1, Relaxed);
        let winner = |round: u64| xxh3_64(&round.to_le_bytes()) % self.one_in;
        number.checked_div(self.one_in).is_some_and(|round| number % self.one_in == winner(round))
    }
}

#[derive(Default)]
pub(super) struct Sampling {
    /// An override replaces both body modes, so an Envoy that does not state them is not asked.
    pub(super) config: Option<ProtocolConfiguration>,
    is_asked: bool,
}

impl Sampling {
    /// The override for the reply to the response's headers, if this response is drawn.
    pub(super) fn draw(&mut self, lottery: &Lottery) -> Option<ProcessingMode> {
        let config = self.config.filter(can_be_asked)?;
        if self.is_asked || !lottery.enter() {
            return None;
        }
        self.is_asked = true;
        // `allowed_override_modes` in the shipped configs has to match this.
        Some(ProcessingMode {
            request_header_mode: HeaderSendMode::Send.into(),
            request_body_mode: config.request_body_mode,
            request_trailer_mode: HeaderSendMode::Send.into(),
            response_header_mode: HeaderSendMode::Send.into(),
            // Envoy keeps each chunk until we answer, so it can go on without us. Not in full duplex.
            response_body_mode: BodySendMode::Streamed.into(),
            response_trailer_mode: HeaderSendMode::Send.into(),
        })
    }

    pub(super) fn is_asked(&self) -> bool {
        self.is_asked
    }
}

/// With the last two settings, Envoy ignores every override.
fn can_be_asked(config: &ProtocolConfiguration) -> bool {
    config.response_body_mode() == BodySendMode::None
        && config.request_body_mode() != BodySendMode::FullDuplexStreamed
        && !config.send_body_without_waiting_for_header_response
}
