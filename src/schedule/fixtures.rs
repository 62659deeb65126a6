//! Runs plugins for unit tests, through a real config.

use std::sync::Arc;

use super::{Context, NoCandidate, Pick, Picker, Prompt, Request, Scheduler, Subset, Trace};
use crate::config::tests::load;
use crate::pool::Pool;
use crate::pool::fixtures::address;
use crate::prefix::Tokens;

/// `plugins` are entries of the config's list, in flow style.
pub(crate) fn scheduler(pool: &Arc<Pool>, plugins: &str) -> Scheduler {
    Scheduler { pool: pool.clone(), plan: load(&format!("plugins: [{plugins}]")).unwrap().plan }
}

/// Why `plugins` are rejected.
pub(crate) fn rejection(plugins: &str) -> String {
    load(&format!("plugins: [{plugins}]")).err().unwrap().to_string()
}

pub(crate) fn for_model(model: &str) -> Request<'_> {
    Request { model, ..Default::default() }
}

impl Scheduler {
    pub(crate) fn try_pick(&self, request: Request<'_>) -> Result<Pick, NoCandidate> {
        self.pick(request, &mut Trace::default())
    }

    /// A prompt with a block of 64 tokens for each letter of `blocks`.
    pub(crate) fn prompt(&self, blocks: &str) -> Prompt {
        let mut tokens = Tokens::keeping(self.plan.tokens_to_keep());
        tokens.push_ids(blocks.bytes().flat_map(|letter| [u32::from(letter); 64]));
        self.prepare(&Request::default(), &tokens, b"")
    }

    /// Sends such a prompt to the pod on `port`.
    pub(crate) fn send_to(&self, port: u16, blocks: &str) -> Pick {
        let (subset, prompt) = (Subset::of(address(port)), self.prompt(blocks));
        self.try_pick(Request { subset: Some(&subset), prompt: &prompt, ..Default::default() })
            .unwrap()
    }

    /// Each pod's total, to three places.
    pub(crate) fn scores(&self, request: Request<'_>) -> Vec<f64> {
        let (booking, profile) = (self.pool.lock(), &self.plan.primary);
        let candidates: Vec<_> = booking.members().endpoints().iter().map(Arc::as_ref).collect();
        let context = Context::new(request, &booking, &self.plan, None);
        let totals = profile.score(&context, &candidates, &mut Trace::default()).totals;
        totals.into_iter().map(|total| (total * 1000.0).round() / 1000.0).collect()
    }

    pub(crate) fn scores_for(&self, blocks: &str) -> Vec<f64> {
        self.scores(Request { prompt: &self.prompt(blocks), ..Default::default() })
    }

    /// The ports of the pods that pass the filters.
    pub(crate) fn kept(&self, request: Request<'_>) -> Vec<u16> {
        let (booking, profile) = (self.pool.lock(), &self.plan.primary);
        let mut candidates = booking.members().endpoints().iter().map(Arc::as_ref).collect();
        let context = Context::new(request, &booking, &self.plan, None);
        profile.filters.iter().for_each(|step| step.plugin.filter(&context, &mut candidates));
        candidates.iter().map(|it| it.address().port()).collect()
    }

    pub(crate) fn kept_for(&self, blocks: &str) -> Vec<u16> {
        self.kept(Request { prompt: &self.prompt(blocks), ..Default::default() })
    }
}

impl Pick {
    pub(crate) fn respond(&mut self, status: u16) -> Vec<(String, String)> {
        self.answered(super::Answer { status, has_retry_after: false, at: Default::default() })
    }

    pub(crate) fn port(&self) -> u16 {
        self.primary.lease.endpoint().address().port()
    }
}

/// Each candidate's share of the first picks, in whole percent.
pub(crate) fn shares(picker: &dyn Picker, totals: &[f64]) -> Vec<u32> {
    fastrand::seed(1);
    let mut wins = vec![0; totals.len()];
    for _ in 0..200_000 {
        wins[picker.pick(totals, &|_| fastrand::u64(..))[0]] += 1;
    }
    wins.into_iter().map(|wins| (wins + 1000) / 2000).collect()
}
