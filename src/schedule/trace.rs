//! What happened during a pick, to be recorded once the lock is free.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Identity, Notes, Step};

#[derive(Default)]
pub struct Trace {
    /// llm-d's name for the kind of each step that ran, and the time that it took.
    pub steps: Vec<(&'static str, Arc<Identity>, Duration)>,
    /// The destination's candidates and their totals, if this starts as `Some`.
    pub totals: Option<Vec<(String, f64)>>,
    /// The reasons for the pick, likewise.
    pub notes: Option<Notes>,
}

impl Trace {
    pub fn with_notes() -> Self {
        Self { notes: Some(Notes::default()), ..Self::default() }
    }

    pub(super) fn note(&mut self, take: impl FnOnce(&mut Notes)) {
        if let Some(notes) = &mut self.notes {
            take(notes);
        }
    }

    pub(super) fn time<P: ?Sized, T>(
        &mut self,
        kind: &'static str,
        step: &Step<P>,
        run: impl FnOnce(&P) -> T,
    ) -> T {
        let start = Instant::now();
        let outcome = run(&step.plugin);
        self.steps.push((kind, step.identity.clone(), start.elapsed()));
        outcome
    }
}
