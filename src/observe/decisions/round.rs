//! One profile's part in a pick, as the admin API gives it.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::schedule::{Note, Notes, PodName, Texts};

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Round {
    pub(crate) profile: String,
    pub(crate) picker: String,
    /// After any alias, group or rewrite.
    pub(crate) model: String,
    pub(crate) pool: u32,
    /// The pods that serve the model, and that the gateway allows.
    pub(crate) candidates: u32,
    pub(crate) filters: Vec<Filter>,
    /// The winner, the runner-up and so on.
    pub(crate) leaders: Vec<Leader>,
    pub(crate) scorers: Vec<Scorer>,
}

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Pod {
    pub(crate) name: String,
    pub(crate) address: SocketAddr,
}

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Filter {
    pub(crate) name: String,
    pub(crate) removed: u32,
    /// The first few of them.
    pub(crate) pods: Vec<Pod>,
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Leader {
    pub(crate) pod: Pod,
    /// `None` only if the weights overflow.
    pub(crate) total: Option<f32>,
    pub(crate) inflight: u32,
    pub(crate) cached_tokens: Option<u64>,
}

/// Its lists are in the order of the leaders.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Scorer {
    pub(crate) name: String,
    pub(crate) weight: f32,
    /// What `inputs` measure.
    pub(crate) input: Option<String>,
    pub(crate) inputs: Vec<Option<f32>>,
    pub(crate) scores: Vec<f32>,
}

impl Pod {
    pub(super) fn new(PodName { name, address }: PodName, texts: &Texts) -> Self {
        Self { name: texts[name].into(), address }
    }
}

fn finite(value: f32) -> Option<f32> {
    value.is_finite().then_some(value)
}

impl Round {
    pub(super) fn all_in(Notes { list, texts }: &Notes) -> Vec<Self> {
        let rounds = list.chunk_by(|_, next| !matches!(next, Note::Round { .. }));
        rounds.filter_map(|notes| Self::read(notes, texts)).collect()
    }

    fn read(notes: &[Note], texts: &Texts) -> Option<Self> {
        let &Note::Round { profile, picker, model, pool, candidates } = notes.first()? else {
            return None;
        };
        let [profile, picker, model] = [profile, picker, model].map(|it| texts[it].to_owned());
        let (mut filters, mut leaders, mut scorers) = (Vec::new(), Vec::new(), Vec::new());
        let count = notes.iter().filter(|it| matches!(it, Note::Leader { .. })).count();
        for &note in notes {
            match note {
                Note::Round { .. } => {}
                Note::Filter { name, removed } => {
                    filters.push(Filter { name: texts[name].into(), removed, pods: Vec::new() })
                }
                Note::Removed(pod) => filters.last_mut()?.pods.push(Pod::new(pod, texts)),
                Note::Scorer { name, weight, input, inputs, scores } => scorers.push(Scorer {
                    name: texts[name].into(),
                    weight: weight.clamp(f32::MIN, f32::MAX),
                    input: input.map(String::from),
                    inputs: inputs.into_iter().take(count).map(finite).collect(),
                    scores: scores.into_iter().take(count).collect(),
                }),
                Note::Leader { pod, total, requests, cached_tokens } => leaders.push(Leader {
                    pod: Pod::new(pod, texts),
                    total: finite(total),
                    inflight: requests,
                    cached_tokens,
                }),
            }
        }
        Some(Self { profile, picker, model, pool, candidates, filters, leaders, scorers })
    }
}
