//! Bounds the metric series that clients' model names can create.

use std::collections::HashSet;

use parking_lot::RwLock;

const MAX_MODELS: usize = 1000;
const OVERFLOW: &str = "other";

#[derive(Default)]
pub(super) struct ModelLabels(RwLock<HashSet<Box<str>>>);

impl ModelLabels {
    /// The model's own name if it is among the first seen, and `other` after that.
    pub(super) fn label<'a>(&self, model: &'a str) -> &'a str {
        if model.is_empty() || self.0.read().contains(model) {
            return model;
        }
        let mut known = self.0.write();
        if known.len() < MAX_MODELS {
            known.insert(model.into());
        }
        if known.contains(model) { model } else { OVERFLOW }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_past_the_limit_share_a_label() {
        let labels = ModelLabels::default();
        for model in (0..MAX_MODELS).map(|model| model.to_string()) {
            assert_eq!(labels.label(&model), model);
        }
        assert_eq!([labels.label("late"), labels.label("7"), labels.label("")], ["other", "7", ""]);
    }
}
