//! What is known of a request when it is scheduled.

use std::sync::Arc;
use std::time::Duration;

use super::{Pass, Prompt, Subset};
use crate::pool::Endpoint;
use crate::request::Headers;

/// The tenant of a request that names none.
pub const DEFAULT_TENANT: &str = "default-flow";

#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// Empty if the request names no model. Plugins see the model that was chosen for it.
    pub model: &'a str,
    /// The model that a header asks for instead.
    pub rewrite: Option<&'a str>,
    /// The endpoints that the gateway allows; all of them if `None`.
    pub subset: Option<&'a Subset>,
    pub headers: &'a Headers,
    pub tenant: &'a str,
    /// Higher goes first, and below 0 may be shed.
    pub priority: i32,
    pub prompt: &'a Prompt,
    /// Whether to refuse unless the pick has some of the prompt cached.
    pub only_if_cached: bool,
    /// The same for a retry. `None` if its outcome says nothing of a pod's health.
    pub fingerprint: Option<u64>,
    /// Whether it only holds a pod for a body that will be admitted by itself.
    pub is_reservation: bool,
    /// Whether it only asks what would happen, so that plugins are not told the choice.
    pub is_rehearsal: bool,
    /// For a weighted alias, so that each attempt draws alike. By default random.
    pub seed: Option<u64>,
    /// What the queue knows, if the request is in it.
    pub pass: Option<&'a Pass>,
    /// Until then, it is held rather than sent to a pod that is not nearly free.
    pub hold_until: Duration,
    pub now: Duration,
}

impl Default for Request<'_> {
    fn default() -> Self {
        Self {
            model: "",
            rewrite: None,
            subset: None,
            headers: Headers::NONE,
            tenant: DEFAULT_TENANT,
            priority: 0,
            prompt: Prompt::NONE,
            only_if_cached: false,
            fingerprint: None,
            is_reservation: false,
            is_rehearsal: false,
            seed: None,
            pass: None,
            hold_until: Duration::ZERO,
            now: Duration::ZERO,
        }
    }
}

impl Request<'_> {
    pub(super) fn allowed<'e>(
        &self,
        endpoints: &'e [Arc<Endpoint>],
    ) -> impl Iterator<Item = &'e Endpoint> {
        let allows = |it: &&Endpoint| self.subset.is_none_or(|subset| subset.allows(it.address()));
        endpoints.iter().map(Arc::as_ref).filter(allows)
    }
}
