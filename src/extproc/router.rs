//! What all streams share: the scheduler, the settings, and the record of outcomes.

use std::net::SocketAddr;
use std::time::Instant;

use super::Modes;
use super::refusal::Refusal;
use crate::observe::{ErrorCode, RequestMetrics};
use crate::pool::Lease;
use crate::schedule::{Pick, Request, Scheduler};

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// Used when Envoy sends no `protocol_config`.
    pub assumed_modes: Modes,
    pub max_body_bytes: usize,
}

pub struct Router {
    scheduler: Scheduler,
    pub(super) settings: Settings,
    pub(super) metrics: RequestMetrics,
}

impl Router {
    pub(crate) fn new(scheduler: Scheduler, settings: Settings, metrics: RequestMetrics) -> Self {
        Self { scheduler, settings, metrics }
    }

    pub(super) fn pick(&self, request: Request<'_>) -> Result<Pick, Refusal> {
        let start = Instant::now();
        let pick = self.scheduler.pick(request);
        self.metrics.pick_seconds.observe(start.elapsed().as_secs_f64());
        let pick = pick?;
        self.metrics.count_request(request.model);
        Ok(pick)
    }

    /// Makes `lease` count on the pod at `address`, which Envoy says has served the request.
    pub(super) fn served_by(&self, address: SocketAddr, lease: &mut Option<Lease>) {
        match lease {
            Some(lease) => self.metrics.moved.inc_by(lease.move_to(address).into()),
            // Envoy sent the request on without asking for a pick. It is load all the same.
            None => {
                self.metrics.count_request("");
                let booking = self.scheduler.pool().lock();
                let endpoint = booking.endpoint_at(address);
                *lease = Some(booking.lease(endpoint, ""));
            }
        }
    }

    /// Records the status of a response that we did not make.
    pub(super) fn answered(&self, lease: Option<&Lease>, status: u16) {
        match (lease, status) {
            (Some(lease), 500..) => {
                self.metrics.count_error(lease.model(), ErrorCode::ModelServerError)
            }
            // The body overflowed Envoy's buffer before it could reach us.
            (None, 413) => self.metrics.count_error("", ErrorCode::BadRequest),
            _ => {}
        }
    }
}
