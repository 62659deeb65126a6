//! Chooses an endpoint for a request and counts it there, as one step.

mod plugin;
mod profile;
mod subset;

use std::sync::Arc;

pub use plugin::{Context, Filter, Picker, Scorer, lowest_scores_one};
pub use profile::{Profile, WeightedScorer};
pub use subset::Subset;

use crate::pool::{Lease, Pool};

/// What is known of a request when it is scheduled.
#[derive(Clone, Copy, Debug, Default)]
pub struct Request<'a> {
    /// Empty if the request names no model.
    pub model: &'a str,
    /// The endpoints that the gateway allows; all of them if `None`.
    pub subset: Option<&'a Subset>,
}

/// A counted request and where it goes.
pub struct Pick {
    pub lease: Lease,
    /// `ip:port` of the leased endpoint, then of any fallbacks, joined by commas.
    pub destination: String,
}

/// Which step left no candidate.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoCandidate {
    #[error("the pool has no endpoints")]
    EmptyPool,
    #[error("the gateway's subset hint matches no endpoint")]
    Subset,
    #[error("no endpoint passes the configured filters")]
    Filters,
}

/// Runs a profile over a pool.
pub struct Scheduler {
    pool: Arc<Pool>,
    profile: Profile,
}

impl Scheduler {
    pub fn new(pool: Arc<Pool>, profile: Profile) -> Self {
        Self { pool, profile }
    }

    pub fn pool(&self) -> &Arc<Pool> {
        &self.pool
    }

    /// Filters, scores, picks and counts under one lock, so each pick sees the one before.
    pub fn pick(&self, request: Request<'_>) -> Result<Pick, NoCandidate> {
        let booking = self.pool.lock();
        let mut candidates: Vec<_> = booking.members().iter().map(Arc::as_ref).collect();
        if candidates.is_empty() {
            return Err(NoCandidate::EmptyPool);
        }
        if let Some(subset) = request.subset {
            candidates.retain(|endpoint| subset.allows(endpoint.address()));
            if candidates.is_empty() {
                return Err(NoCandidate::Subset);
            }
        }
        let context = Context::new(request, booking.model_load(request.model));
        let ranked = self.profile.run(&context, candidates);
        let best = ranked.first().ok_or(NoCandidate::Filters)?;
        let destination = ranked.iter().map(|it| it.destination()).collect::<Vec<_>>().join(",");
        let best = booking.endpoint_at(best.address());
        Ok(Pick { lease: booking.lease(best, request.model), destination })
    }
}

#[cfg(test)]
pub(crate) mod fixtures;
#[cfg(test)]
mod tests;
