//! Chooses a model and an endpoint for a request and counts it there, as one step.

mod aliases;
mod catalog;
mod context;
mod forecast;
mod inputs;
mod notes;
mod pick;
mod plan;
mod plugin;
mod profile;
mod prompt;
mod request;
mod saturation;
mod scheduler;
mod spread;
mod subset;
mod texts;
mod trace;
mod trial;

pub use aliases::{Aliases, Group, Split};
pub use context::Context;
pub use forecast::Pass;
pub use notes::{Note, Notes};
pub use pick::{Leg, Pick, Role};
pub use plan::{Plan, Stage};
pub use plugin::*;
pub use profile::{Identity, Profile, Step};
pub use prompt::{
    DEFAULT_PREFIX, DEFAULT_PREFIX_PRODUCER, Lookup, PrefixProducer, Prompt, TokenCharge,
};
pub use request::{DEFAULT_TENANT, Request};
pub use saturation::{Admitter, Detector, Limits, View};
pub use scheduler::{NoCandidate, Scheduler};
pub use spread::{Spread, SpreadGroup};
pub use subset::Subset;
pub use texts::{PodName, Text, Texts};
pub use trace::Trace;
pub use trial::{Answer, Ejection};

#[cfg(test)]
pub(crate) mod fixtures;
#[cfg(test)]
mod tests;
