//! One config in force: how it reads a request's headers, and what it tells Envoy of a pick.

use std::sync::Arc;

use super::reply::{Changes, Directions};
use super::{
    DESTINATION, ENCODERS, MODEL_NAME, OBJECTIVE_HEADERS, PREFILLER, REWRITE_HEADERS,
    TENANT_HEADERS,
};
use crate::config::{Config, Handling};
use crate::observe::{ConfigHash, Names};
use crate::pool::Pool;
use crate::request::Headers;
use crate::schedule::{DEFAULT_TENANT, NoCandidate, Pick, Plan, Request, Role, Scheduler};

pub struct Routing {
    pub scheduler: Scheduler,
    pub handling: Handling,
    pub(crate) config_hash: Option<ConfigHash>,
}

/// What a request's headers say, under one config. It borrows nothing, so that it can wait with
/// the request.
pub(super) struct Description {
    rewrite: Option<String>,
    tenant: Option<String>,
    priority: i32,
    only_if_cached: bool,
}

impl Description {
    /// `model` is the body's.
    pub(super) fn request<'a>(&'a self, headers: &'a Headers, model: &'a str) -> Request<'a> {
        Request {
            model,
            rewrite: self.rewrite.as_deref(),
            headers,
            tenant: self.tenant.as_deref().unwrap_or(DEFAULT_TENANT),
            priority: self.priority,
            only_if_cached: self.only_if_cached,
            ..Request::default()
        }
    }
}

impl Routing {
    pub fn new(pool: Arc<Pool>, plan: Plan, handling: Handling) -> Self {
        Self { scheduler: Scheduler { pool, plan }, handling, config_hash: None }
    }

    /// Says which config it was made from, for the decision records.
    pub(crate) fn made_from(self, config: &Config) -> Self {
        Self { config_hash: Some(ConfigHash::of(config)), ..self }
    }

    /// Whether there is a queue, and waiting in it can help.
    pub(super) fn keeps_waiting(&self, cause: NoCandidate) -> bool {
        use NoCandidate::{Busy, EmptyPool, Group, Held};
        self.handling.queue.is_some() && matches!(cause, Busy | Held(..) | EmptyPool | Group)
    }

    /// The model that a header asks for instead of the body's.
    pub(super) fn rewrite<'a>(&self, headers: &'a Headers) -> Option<&'a str> {
        headers.name_in(&REWRITE_HEADERS).filter(|_| self.handling.reads_bodies)
    }

    pub(super) fn describe(&self, headers: &Headers) -> Description {
        let objective = headers
            .name_in(&OBJECTIVE_HEADERS)
            .and_then(|name| self.scheduler.plan.objectives.get(name));
        let preferences = headers.get("prefer").unwrap_or_default().split([',', ';']);
        Description {
            rewrite: self.rewrite(headers).map(String::from),
            tenant: headers.name_in(&TENANT_HEADERS).map(String::from),
            priority: objective.copied().unwrap_or(0),
            only_if_cached: { preferences }
                .any(|it| it.trim().eq_ignore_ascii_case("if-available")),
        }
    }

    pub(super) fn names<'a>(&self, request: &Request<'a>) -> Names<&'a str> {
        let Request { model, tenant, priority, .. } = *request;
        Names {
            model,
            model_is_alias: self.scheduler.plan.aliases.contains(model),
            target: model,
            tenant,
            priority,
        }
    }

    /// The headers and metadata that tell Envoy, and the pod, what was chosen.
    pub(super) fn directions(
        &self,
        headers: &Headers,
        pick: &Pick,
        scores: Option<Vec<(String, f64)>>,
    ) -> Directions {
        let (mut changes, destination) =
            (Changes::without_forged(headers), pick.primary.destination.clone());
        changes.set(DESTINATION, destination.as_str());
        for (role, leg) in &pick.stages {
            match role {
                Role::Prefill => changes.set(PREFILLER, leg.lease.endpoint().destination()),
                Role::Encode => changes.set(ENCODERS, leg.destination.as_str()),
            }
        }
        // A gateway that named the model may route on that name, so it stands unless we choose.
        if self.scheduler.plan.aliases.is_configured || !headers.contains(MODEL_NAME) {
            match pick.primary.lease.model() {
                model if model.is_empty() || model.contains(char::is_control) => {
                    changes.remove_if_present(headers, MODEL_NAME)
                }
                model => changes.set(MODEL_NAME, model),
            }
        }
        Directions { destination, changes, scores }
    }
}
