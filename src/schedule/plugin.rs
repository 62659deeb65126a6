//! What a scheduling plugin implements.
//!
//! Plugins run inside the pick's critical section: they must not block, log, or allocate for each
//! candidate.

use super::{Context, Spread};
use crate::pool::Endpoint;
use crate::values::Name;

/// An input that a plugin reads. Loading the config makes sure that something supplies it.
#[derive(Clone, Copy, Debug)]
pub enum Need<'a> {
    Metrics,
    /// A custom metric, and the name of its extractor if one is given.
    Attribute(&'a Name, Option<&'a Name>),
    Tokens,
    /// Prefix matches from the producer with this name, or from the default one.
    Prefix(Option<&'a Name>),
    /// Tokens in flight, likewise.
    TokenLoad(Option<&'a Name>),
    Profile(&'a Name),
}

/// A header for the response, made from the pod that served.
#[derive(Clone, Debug)]
pub struct Stamp {
    pub header: String,
    pub value: fn(&Endpoint) -> String,
}

/// Narrows the candidates.
pub trait Filter: Send + Sync {
    /// Removes the candidates that must not take this request, and keeps the rest in their order.
    fn filter(&self, context: &Context<'_>, candidates: &mut Vec<&Endpoint>);

    fn needs(&self) -> Vec<Need<'_>> {
        Vec::new()
    }

    /// Whether it removes pods for being busy, so that a request which it blocks may pass later.
    fn limits_load(&self) -> bool {
        false
    }

    /// The groups that it keeps in proportion, which scaling in then does too.
    fn spread(&self) -> Option<&Spread> {
        None
    }

    /// Tells it the profile's choice.
    fn picked(&self, _context: &Context<'_>, _endpoint: &Endpoint) -> Option<Stamp> {
        None
    }
}

/// Rates the candidates.
pub trait Scorer: Send + Sync {
    /// Sets `scores[i]` for `candidates[i]`, from 0 (worst) to 1 (best).
    fn score(&self, context: &Context<'_>, candidates: &[&Endpoint], scores: &mut [f64]);

    fn needs(&self) -> Vec<Need<'_>> {
        Vec::new()
    }

    /// Its way to rate a group's models, if it has one.
    fn for_models(&self) -> Option<ScoreModels> {
        None
    }

    /// Tells it the profile's choice.
    fn picked(&self, _context: &Context<'_>, _endpoint: &Endpoint) -> Option<Stamp> {
        None
    }
}

/// Turns each model's load, in place, into a score from 0 (worst) to 1 (best).
pub type ScoreModels = fn(&mut [f64]);

/// Chooses among the scored candidates.
pub trait Picker: Send + Sync {
    /// Returns indexes into `totals`, which is never empty: the choice, then its fallbacks.
    /// `lot` orders equals, lowest first, in a way that replicas tend to share.
    fn pick(&self, totals: &[f64], lot: &dyn Fn(usize) -> u64) -> Vec<usize>;
}

/// Says whether a request is worth a separate prefill or encode stage.
pub trait Decider: Send + Sync {
    fn agrees(&self, context: &Context<'_>, decoder: &Endpoint) -> bool;

    fn needs(&self) -> Vec<Need<'_>> {
        Vec::new()
    }
}

/// Sets each score from its candidate alone.
pub fn score_each(
    candidates: &[&Endpoint],
    scores: &mut [f64],
    mut score: impl FnMut(&Endpoint) -> f64,
) {
    scores.iter_mut().zip(candidates).for_each(|(slot, endpoint)| *slot = score(endpoint));
}

/// Turns each figure into its score.
pub fn rescale(values: &mut [f64], score: impl Fn(f64) -> f64) {
    values.iter_mut().for_each(|value| *value = score(*value));
}

/// The least and the greatest of `values`.
pub fn range(values: impl IntoIterator<Item = f64>) -> (f64, f64) {
    let widen = |(min, max): (f64, f64), value| (min.min(value), max.max(value));
    values.into_iter().fold((f64::INFINITY, f64::NEG_INFINITY), widen)
}

/// Turns costs into scores, (max − cost) / (max − min). Equal costs all score 1.
pub fn lowest_scores_one(costs: &mut [f64]) {
    lowest_scores_one_over(costs, 0.0);
}

/// Like [`lowest_scores_one`], but it takes a difference of at least `span` to score 0.
pub fn lowest_scores_one_over(costs: &mut [f64], span: f64) {
    let (min, max) = range(costs.iter().copied());
    let max = max.max(min + span);
    for cost in costs {
        *cost = if max > min { (max - *cost) / (max - min) } else { 1.0 };
    }
}

/// Keeps the candidates that pass, or all of them if none does.
pub fn retain_if_any(candidates: &mut Vec<&Endpoint>, passes: impl Fn(&Endpoint) -> bool) {
    if candidates.iter().any(|endpoint| passes(endpoint)) {
        candidates.retain(|endpoint| passes(endpoint));
    }
}
