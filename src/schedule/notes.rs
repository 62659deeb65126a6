//! Why a pick went as it did. Notes are taken inside the pick's lock, so they are a flat list of
//! plain values, whose length depends on the config and not on the pool.

use super::profile::Scores;
use super::{Context, PodName, Profile, Text, Texts};
use crate::pool::Endpoint;

/// How many candidates have their scores noted.
const LEADERS: usize = 4;
/// How many of the pods that a filter removes are named.
const NAMED_REMOVALS: usize = 3;

#[derive(Clone, Copy, Debug)]
pub enum Note {
    /// A profile begins. The notes up to the next of these are its own.
    Round {
        profile: Text,
        picker: Text,
        model: Text,
        pool: u32,
        candidates: u32,
    },
    Filter {
        name: Text,
        removed: u32,
    },
    /// By the latest filter.
    Removed(PodName),
    /// With a figure for each leader.
    Scorer {
        name: Text,
        weight: f32,
        input: Option<&'static str>,
        inputs: [f32; LEADERS],
        scores: [f32; LEADERS],
    },
    /// The first is the winner.
    Leader {
        pod: PodName,
        total: f32,
        requests: u32,
        cached_tokens: Option<u64>,
    },
}

#[derive(Clone, Debug, Default)]
pub struct Notes {
    pub list: Vec<Note>,
    pub texts: Texts,
}

impl Notes {
    /// A copy in the buffers of `old`.
    pub fn copy_over(&self, mut old: Self) -> Self {
        old.list.clone_from(&self.list);
        Self { list: old.list, texts: self.texts.copy_over(old.texts) }
    }

    pub(super) fn begin_round(&mut self, context: &Context<'_>, profile: &Profile, pods: usize) {
        let Self { list, texts } = self;
        // Of a group's models, only the last that was tried is kept.
        if context.is_primary {
            list.clear();
            texts.0.clear();
        }
        list.reserve(1 + profile.filters.len() + profile.scorers.len() + LEADERS);
        texts.0.reserve(256);
        list.push(Note::Round {
            profile: texts.add(&profile.name),
            picker: texts.add(&profile.picker.identity.name),
            model: texts.add(context.request.model),
            pool: context.members().len() as u32,
            candidates: pods as u32,
        });
    }

    /// Forgets what has happened in this round, as it is run again with more candidates.
    pub(super) fn restart_round(&mut self) {
        while self.list.pop_if(|it| !matches!(it, Note::Round { .. })).is_some() {}
    }

    /// `kept` is in the order of `before`.
    pub(super) fn filtered(&mut self, name: &str, before: &[&Endpoint], kept: &[&Endpoint]) {
        let removed = before.len().saturating_sub(kept.len());
        self.list.push(Note::Filter { name: self.texts.add(name), removed: removed as u32 });
        let mut kept = kept.iter().peekable();
        let gone =
            before.iter().filter(|pod| kept.next_if(|it| std::ptr::eq(**it, **pod)).is_none());
        for pod in gone.take(removed.min(NAMED_REMOVALS)) {
            self.list.push(Note::Removed(self.texts.add_pod(pod)));
        }
    }

    /// Its figures are filled in once the leaders are known.
    pub(super) fn scored(&mut self, name: &str, weight: f64, input: Option<&'static str>) {
        let (name, inputs, scores) = (self.texts.add(name), [f32::NAN; LEADERS], [0.0; LEADERS]);
        self.list.push(Note::Scorer { name, weight: weight as f32, input, inputs, scores });
    }

    pub(super) fn picked(
        &mut self,
        context: &Context<'_>,
        candidates: &[&Endpoint],
        all: &Scores,
        picks: &[usize],
    ) {
        let (leaders, count) = leaders(&all.totals, picks);
        let leaders = &leaders[..count];
        let rows = (0..all.by_scorer.len() / candidates.len()).rev();
        for (note, row) in self.list.iter_mut().rev().zip(rows) {
            let Note::Scorer { inputs, scores, .. } = note else { continue };
            for (place, cell) in leaders.iter().map(|it| row * candidates.len() + it).enumerate() {
                scores[place] = all.by_scorer[cell] as f32;
                inputs[place] = all.inputs.get(cell).map_or(f32::NAN, |it| *it as f32);
            }
        }
        let prompt = context.request.prompt;
        let lookup = prompt.lookups(context.request.model).next();
        for (pod, total) in leaders.iter().map(|&it| (candidates[it], all.totals[it])) {
            self.list.push(Note::Leader {
                pod: self.texts.add_pod(pod),
                total: total as f32,
                requests: pod.occupancy(),
                cached_tokens: lookup.map(|it| it.matches.tokens(pod).min(prompt.tokens)),
            });
        }
    }
}

/// The picker's choices and then the highest of the other totals, with how many that makes.
fn leaders(totals: &[f64], picks: &[usize]) -> ([usize; LEADERS], usize) {
    let (mut list, chosen) = ([0; LEADERS], picks.len().min(LEADERS));
    list[..chosen].copy_from_slice(&picks[..chosen]);
    let (mut count, mut to_beat) = (chosen, f64::NEG_INFINITY);
    for (index, &total) in totals.iter().enumerate() {
        if total <= to_beat || list[..chosen].contains(&index) {
            continue;
        }
        let place = chosen + list[chosen..count].iter().filter(|&&it| totals[it] >= total).count();
        if place < LEADERS {
            list[place..].rotate_right(1);
            (list[place], count) = (index, LEADERS.min(count + 1));
        }
        if count == LEADERS {
            to_beat = totals[list[LEADERS - 1]];
        }
    }
    (list, count)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_leaders_are_the_picks_and_then_the_best(
            totals in prop::collection::vec((0..5u8).prop_map(f64::from), 1..12),
            chosen in 1..7usize,
        ) {
            let picks: Vec<_> = (0..totals.len()).rev().take(chosen).collect();
            let mut rest: Vec<_> = (0..totals.len() - picks.len()).collect();
            rest.sort_by(|&a, &b| totals[b].total_cmp(&totals[a]));
            let expected: Vec<_> = picks.iter().copied().chain(rest).take(LEADERS).collect();
            let (list, count) = leaders(&totals, &picks);
            prop_assert_eq!(&list[..count], expected);
        }
    }
}
