//! What it takes to write a plugin in another binary. `docs/extending.md` has an example.

pub use crate::plugins::PluginType;
pub use crate::pool::Endpoint;
pub use crate::schedule::{
    Context, Decider, Filter, Need, Picker, Scorer, lowest_scores_one, rescale, retain_if_any,
};
