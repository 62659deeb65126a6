//! What a plugin may know, besides the candidates.

use std::cell::OnceCell;
use std::sync::{Arc, LazyLock};

use super::inputs::Inputs;
use super::{Lookup, Plan, Profile, Request, TokenCharge, score_each};
use crate::pool::{Booking, Endpoint, Load, ModelLoad, Share, Snapshot};
use crate::prefix::Matches;
use crate::values::Key;

pub struct Context<'a> {
    pub request: Request<'a>,
    /// The name of the profile that is running.
    pub profile: &'a str,
    /// Whether that profile picks the destination, rather than another stage.
    pub is_primary: bool,
    booking: &'a Booking<'a>,
    model_load: Option<&'a ModelLoad>,
    charge: Option<TokenCharge>,
    typical: OnceCell<Snapshot>,
    pub(super) inputs: Inputs,
}

impl<'a> Context<'a> {
    /// For the profile of a `stage`, or else the plan's primary one.
    pub(super) fn new(
        request: Request<'a>,
        booking: &'a Booking<'a>,
        plan: &'a Plan,
        stage: Option<&'a Profile>,
    ) -> Self {
        let (profile, is_primary) = (stage.unwrap_or(&plan.primary), stage.is_none());
        let charge = plan.token_charge.as_ref().map(|(_, charge)| *charge);
        let model_load = booking.model_load(request.model);
        Self {
            request,
            profile: &profile.name,
            is_primary,
            booking,
            model_load,
            charge,
            typical: OnceCell::new(),
            inputs: Inputs::default(),
        }
    }

    /// Gives the decision record the figure that the running scorer goes by, for each candidate.
    pub fn show_input(&self, meaning: &'static str, values: &[f64]) {
        self.inputs.set_row(meaning, values);
    }

    /// Sets `values` to each candidate's `figure`, and shows them as the scorer's input.
    pub fn measure(
        &self,
        meaning: &'static str,
        candidates: &[&Endpoint],
        values: &mut [f64],
        figure: impl FnMut(&Endpoint) -> f64,
    ) {
        score_each(candidates, values, figure);
        self.show_input(meaning, values);
    }

    /// Every pod of the pool, candidate or not.
    pub fn members(&self) -> &[Arc<Endpoint>] {
        self.booking.members().endpoints()
    }

    /// Requests in flight on `endpoint` for this request's model.
    pub fn model_inflight(&self, endpoint: &Endpoint) -> u32 {
        self.model_load.map_or(0, |load| load.on(endpoint))
    }

    /// What is in flight on `endpoint`, by tenant and priority.
    pub fn shares(&self, endpoint: &Endpoint) -> &[Share] {
        self.booking.shares(endpoint)
    }

    /// What the engine last reported. Unknown is not idle: the pool's average fills any gap.
    pub fn snapshot(&self, endpoint: &Endpoint) -> Snapshot {
        let measured = || self.members().iter().filter_map(|it| it.snapshot());
        let typical = || *self.typical.get_or_init(|| Snapshot::mean(measured()));
        let own = endpoint.snapshot().unwrap_or_else(typical);
        Snapshot { cache_use: own.cache_use.or_else(|| typical().cache_use), ..own }
    }

    /// The engine's load, corrected by our own count since it was scraped.
    pub fn load(&self, endpoint: &Endpoint) -> Load {
        self.snapshot(endpoint).corrected(endpoint.inflight())
    }

    /// How much of the prompt each pod has, by the producer with this name.
    pub fn matches(&self, producer: Key) -> &Matches {
        static NONE: LazyLock<Matches> = LazyLock::new(Matches::default);
        self.lookup(producer).map_or(&NONE, |it| &it.matches)
    }

    pub(super) fn lookup(&self, producer: Key) -> Option<&Lookup> {
        self.request.prompt.lookups(self.request.model).find(|it| it.producer.key == producer)
    }

    /// What this request would add to each pod's tokens in flight.
    pub fn token_charge(&self) -> impl Fn(&Endpoint) -> u64 {
        let prompt = self.request.prompt;
        let terms = self.charge.map(|it| (self.matches(it.prefix), it.output_tokens(prompt)));
        move |endpoint| {
            terms.map_or(0, |(cached, output)| {
                prompt.tokens.saturating_sub(cached.tokens(endpoint)) + output
            })
        }
    }
}
