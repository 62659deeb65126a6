//! The one pick function.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use super::trial::Trial;
use super::{
    Context, DEFAULT_PREFIX, Group, Leg, Notes, Pick, Plan, Profile, Request, Role, Split, Stamp,
    Trace,
};
use crate::pool::{Booking, Charge, Endpoint, EndpointId, Members, Pool, prefill_work};

/// Which step left no candidate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoCandidate {
    #[error("the pool has no endpoints")]
    EmptyPool,
    #[error("the gateway's subset hint matches no endpoint")]
    Subset,
    #[error("no endpoint serves any model of this group")]
    Group,
    #[error("no endpoint passes the configured filters")]
    Filters,
    #[error("every endpoint is over its load limit")]
    Busy,
    #[error("the pods are busy, and requests of this priority are shed")]
    Shed,
    /// With the pod, and the request's work there.
    #[error("the chosen endpoint is not free yet")]
    Held(EndpointId, Duration),
    #[error("the chosen endpoint has none of this prompt cached")]
    NotCached,
}

/// Runs a plan over a pool.
pub struct Scheduler {
    pub pool: Arc<Pool>,
    pub plan: Plan,
}

/// A leg before it is counted.
struct Choice {
    endpoint: Arc<Endpoint>,
    destination: String,
    tokens: u64,
    work: f64,
    /// The work that the pod's cache spares it.
    saved: f64,
    stamps: Vec<Stamp>,
}

/// A pick before it is counted.
struct Choices<'a> {
    /// With the model that was chosen.
    request: Request<'a>,
    split: Option<&'a Split>,
    primary: Choice,
    stages: Vec<(Role, Choice)>,
}

impl Scheduler {
    /// Filters, scores, picks and counts under one lock, so each pick sees the one before.
    pub fn pick(&self, request: Request<'_>, trace: &mut Trace) -> Result<Pick, NoCandidate> {
        let mut booking = self.pool.lock();
        let Choices { request, split, mut primary, stages } =
            self.choose_all(&booking, request, trace)?;
        if stages.iter().any(|(role, _)| *role == Role::Prefill) {
            (primary.work, primary.saved) = (0.0, 0.0);
        }

        let mut lease = |Choice { endpoint, destination, tokens, work, saved, stamps }| {
            let Request { model, tenant, priority, .. } = request;
            let mut lease = booking.lease(endpoint, Charge { model, tenant, priority, tokens });
            if request.prompt.tokens > 0 {
                lease.begin_prefill(work, request.now);
                lease.note_saved(saved, request.now);
            }
            Leg::new(lease, destination, stamps, request.now)
        };
        let limit = self.plan.ejection.faults;
        let mut pick = Pick {
            trial: request
                .fingerprint
                .filter(|_| limit > 0)
                .map(|fingerprint| Trial { fingerprint, limit }),
            primary: lease(primary),
            stages: stages.into_iter().map(|(role, choice)| (role, lease(choice))).collect(),
            split: split.map(|split| split.origin.clone()),
            counts_tokens_to_end: self
                .plan
                .token_charge
                .as_ref()
                .is_some_and(|it| it.1.output.is_some()),
        };
        drop(booking);
        let prefill = pick.stages.iter_mut().filter(|(role, _)| *role == Role::Prefill);
        for leg in prefill.map(|(_, leg)| leg).chain([&mut pick.primary]) {
            leg.placements = request.prompt.place(&mut leg.lease);
        }
        Ok(pick)
    }

    /// The pod that [`Self::pick`] would choose. Nothing is counted or remembered.
    pub fn rehearse(
        &self,
        request: Request<'_>,
        trace: &mut Trace,
    ) -> Result<Arc<Endpoint>, NoCandidate> {
        let request = Request { is_rehearsal: true, ..request };
        Ok(self.choose_all(&self.pool.lock(), request, trace)?.primary.endpoint)
    }

    /// Counts a request that Envoy sent to `address` without asking. It is load all the same.
    pub fn adopt(&self, address: SocketAddr, now: Duration) -> Pick {
        let mut booking = self.pool.lock();
        let endpoint = booking.endpoint_at(address);
        let lease =
            booking.lease(endpoint, Charge { tenant: super::DEFAULT_TENANT, ..Charge::default() });
        let primary = Leg::new(lease, address.to_string(), Vec::new(), now);
        Pick { primary, stages: Vec::new(), split: None, counts_tokens_to_end: false, trial: None }
    }

    /// Chooses the model, the destination and the pods of any other stages.
    fn choose_all<'a>(
        &'a self,
        booking: &Booking<'_>,
        request: Request<'a>,
        trace: &mut Trace,
    ) -> Result<Choices<'a>, NoCandidate> {
        if booking.members().endpoints().is_empty() {
            return Err(NoCandidate::EmptyPool);
        }
        let aliases = &self.plan.aliases;
        let mut model = aliases.wanted(&request);
        let split = aliases.split(model);
        if let Some(split) = split {
            let serving = |model: &str| request.allowed(booking.members().serving(model)).count();
            model =
                aliases.draw(split, request.seed.unwrap_or_else(|| fastrand::u64(..)), |model| {
                    serving(model) > 0
                });
        }
        let (request, primary) = match aliases.groups.get(model) {
            Some(group) => self.choose_in_group(booking, request, group, trace)?,
            None => {
                let request = Request { model, ..request };
                let candidates = hosts(booking.members(), &request);
                (request, self.choose(booking, request, None, candidates, trace)?)
            }
        };
        let mut stages = Vec::new();
        for stage in self.plan.stages.iter().filter(|_| request.prompt.tokens > 0) {
            let context = Context::new(request, booking, &self.plan, Some(&stage.profile));
            if stage.decider.agrees(&context, &primary.endpoint) {
                let candidates = hosts(booking.members(), &request);
                // Without a pod for a stage, the destination does that work itself.
                let choice = self.choose(booking, request, Some(&stage.profile), candidates, trace);
                stages.extend(choice.ok().map(|choice| (stage.role, choice)));
            }
        }
        Ok(Choices { request, split, primary, stages })
    }

    /// Takes the best of the group's models for which the filters leave an endpoint.
    fn choose_in_group<'a>(
        &self,
        booking: &Booking<'_>,
        request: Request<'a>,
        group: &'a Group,
        trace: &mut Trace,
    ) -> Result<(Request<'a>, Choice), NoCandidate> {
        let members = booking.members();
        let is_listed = group.models.iter().any(|model| members.knows(model));
        // Pods that keep their lists to themselves may serve any of the group.
        let hosts = |model: &str| -> Vec<_> {
            match is_listed {
                true => request.allowed(members.serving(model)).collect(),
                false => request
                    .allowed(members.endpoints())
                    .filter(|it| !it.has_known_models())
                    .collect(),
            }
        };
        let mut failure = NoCandidate::Group;
        for model in group.rank(booking, |model| hosts(model).len()) {
            let request = Request { model, ..request };
            match self.choose(booking, request, None, hosts(model), trace) {
                Ok(choice) => return Ok((request, choice)),
                Err(_) if matches!(failure, NoCandidate::Busy | NoCandidate::Held(..)) => {}
                Err(cause) => failure = cause,
            }
        }
        Err(failure)
    }

    /// Runs `profile` on the soundest of the candidates that its filters can use.
    fn rank<'e>(
        &self,
        profile: &Profile,
        context: &Context<'_>,
        candidates: Vec<&'e Endpoint>,
        trace: &mut Trace,
    ) -> Result<Vec<&'e Endpoint>, NoCandidate> {
        let now = context.request.now;
        if self.plan.ejection.faults > 0 && candidates.iter().any(|it| it.is_avoided(now)) {
            for takes_busy in [false, true] {
                let is_sound =
                    |it: &&Endpoint| !it.is_avoided(now) || takes_busy && !it.is_ejected();
                let sound: Vec<_> = candidates.iter().copied().filter(is_sound).collect();
                trace.note(|notes| notes.filtered("health", &candidates, &sound));
                match profile.run(context, sound, trace) {
                    // A sick pod is better than none, but not better than a wait for a sound one.
                    Err(NoCandidate::Subset | NoCandidate::Filters) => {
                        trace.note(Notes::restart_round)
                    }
                    outcome => return outcome,
                }
            }
        }
        profile.run(context, candidates, trace)
    }

    /// Runs the profile of a `stage`, or else the primary one.
    fn choose(
        &self,
        booking: &Booking<'_>,
        request: Request<'_>,
        stage: Option<&Profile>,
        candidates: Vec<&Endpoint>,
        trace: &mut Trace,
    ) -> Result<Choice, NoCandidate> {
        let profile = stage.unwrap_or(&self.plan.primary);
        let context = Context::new(request, booking, &self.plan, stage);
        trace.note(|notes| notes.begin_round(&context, profile, candidates.len()));
        if context.is_primary && !request.is_reservation && !candidates.is_empty() {
            self.plan.limits.check(&request, &candidates)?;
        }
        let ranked = self.rank(profile, &context, candidates, trace)?;
        let best = ranked[0];
        if context.is_primary
            && request.only_if_cached
            && context.matches(DEFAULT_PREFIX).blocks(best) == 0
        {
            return Err(NoCandidate::NotCached);
        }
        if context.is_primary {
            context.hold_for(best)?;
        }
        let tokens = context.token_charge()(best);
        Ok(Choice {
            endpoint: booking.endpoint_at(best.address()),
            destination: ranked.iter().map(|it| it.destination()).collect::<Vec<_>>().join(","),
            tokens,
            work: context.work_on(best),
            saved: prefill_work(0, context.cached_tokens()(best)),
            stamps: if request.is_rehearsal {
                Vec::new()
            } else {
                profile.announce(&context, best)
            },
        })
    }
}

/// The allowed pods that list the request's model, or all of them if no pod does.
fn hosts<'m>(members: &'m Members, request: &Request<'_>) -> Vec<&'m Endpoint> {
    let listing = Some(members.serving(request.model)).filter(|it| !it.is_empty());
    let endpoints = listing.unwrap_or(members.endpoints());
    let mut hosts = Vec::with_capacity(endpoints.len());
    hosts.extend(request.allowed(endpoints));
    hosts
}
