//! One run: the real scheduler and queue in front of modelled engines, with a made-up clock.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::outcome::{Outcome, Served};
use super::workload::Call;
use super::{Fleet, Policy, baselines};
use crate::admission::{Arrival, Gate, Job};
use crate::config::Config;
use crate::pool::{Endpoint, EndpointSpec, Pool, Reading, Snapshot, Totals};
use crate::prefix::Tokens;
use crate::schedule::{NoCandidate, Pass, Pick, Prompt, Request, Scheduler, Trace};
use crate::sim::batching::{BLOCK_TOKENS, Batcher, Event};
use crate::sim::process::loopback;

const SCRAPE_INTERVAL: Duration = Duration::from_millis(50);
/// A quiet pod is scraped once in this many.
const QUIET_INTERVALS: u32 = 20;

struct Waiter<'a> {
    scheduler: &'a Scheduler,
    id: usize,
    prompt: Prompt,
    hold_until: Duration,
    picked: &'a Mutex<Vec<(usize, Pick)>>,
}

impl Job for Waiter<'_> {
    type Done = ();

    fn attempt(&mut self, pass: &Pass) -> Result<(), NoCandidate> {
        self.prompt.look_up(&self.scheduler.pool.members());
        let request = Request {
            prompt: &self.prompt,
            now: pass.now,
            pass: Some(pass),
            hold_until: self.hold_until,
            ..Request::default()
        };
        let pick = self.scheduler.pick(request, &mut Trace::default())?;
        self.picked.lock().push((self.id, pick));
        Ok(())
    }
}

/// Gives the router what a scrape would.
fn scrape(endpoint: &Endpoint, engine: &Batcher, now: Duration, is_quiet_turn: bool) {
    let (inflight, requests) = (endpoint.inflight(), endpoint.requests());
    let is_quiet = || {
        endpoint
            .reading()
            .as_ref()
            .is_some_and(|it| it.requests == requests && it.load.requests() == 0.0)
    };
    if is_quiet_turn || inflight > 0 || !is_quiet() {
        let (waiting, running, cache_use) = engine.load();
        endpoint.record(Reading {
            at: now,
            requests,
            inflight,
            load: Snapshot {
                waiting: waiting as f64,
                running: running as f64,
                cache_use: Some(cache_use),
                ours: inflight.into(),
            },
            block_tokens: Some(BLOCK_TOKENS as u32),
            cache_tokens: Some(engine.capacity()),
            totals: Totals { first_tokens: Some(engine.first_tokens as f64), ..Totals::default() },
            ..Reading::default()
        });
    }
}

/// Stops early, with the rest unserved, once a share of over `may_be_late` has missed the SLO.
pub(super) fn run(
    policy: &Policy,
    fleet: &Fleet,
    pods: usize,
    calls: &[Call],
    may_be_late: f64,
) -> anyhow::Result<Outcome> {
    let Config { plan, handling, .. } = Config::load(&policy.source, &baselines::plugin_types())?;
    let scheduler = Scheduler { pool: Arc::new(Pool::default()), plan };
    scheduler
        .pool
        .replace((1..=pods as u16).map(|port| EndpointSpec::at(loopback(port))).collect());
    let members = scheduler.pool.members().clone();
    let mut engines: Vec<_> = (0..pods).map(|pod| Batcher::new(fleet.hardware_of(pod))).collect();
    let picked = Mutex::new(Vec::new());
    let (gate, mut tickets) = (Gate::new(scheduler.pool.clone(), u64::MAX), Vec::new());
    handling.queue.iter().for_each(|rules| gate.set_rules(rules.clone()));

    let mut running: Vec<Option<(Pick, Served)>> = calls.iter().map(|_| None).collect();
    let (mut steps, mut is_stepping) =
        (BinaryHeap::<Reverse<(Duration, usize)>>::new(), vec![false; pods]);
    let (mut outcome, mut next_call, mut scrapes) = (Outcome::new(calls), 0, 0);
    while outcome.late_share() <= may_be_late
        && (next_call < calls.len() || !steps.is_empty() || !gate.is_empty())
    {
        let step = steps.peek().map_or(Duration::MAX, |it| it.0.0);
        let arrival = calls.get(next_call).map_or(Duration::MAX, |it| it.at);
        let now = step.min(arrival).min(SCRAPE_INTERVAL * scrapes);
        let (mut stepped, mut is_news) = (None, false);
        if now == SCRAPE_INTERVAL * scrapes {
            for (endpoint, engine) in members.endpoints().iter().zip(&engines) {
                scrape(endpoint, engine, now, scrapes % QUIET_INTERVALS == 0);
            }
            (scrapes, is_news) = (scrapes + 1, true);
        } else if now == arrival {
            let mut tokens = Tokens::keeping(scheduler.plan.tokens_to_keep());
            tokens.push_plain(calls[next_call].text(fleet.block_bytes()).as_bytes());
            let prompt = scheduler.prepare(&Request::default(), &tokens, b"");
            let arrival = Arrival { at: now, work: prompt.least_work(), ..Arrival::default() };
            let hold_until = now + handling.queue.as_ref().map_or(Duration::ZERO, |it| it.max_hold);
            let mut waiter = Waiter {
                scheduler: &scheduler,
                id: next_call,
                prompt,
                hold_until,
                picked: &picked,
            };
            match &handling.queue {
                Some(rules) => tickets.push(gate.admit(waiter, arrival, rules)),
                None => drop(waiter.attempt(&Pass { now, ..Pass::default() })),
            }
            next_call += 1;
        } else if let Some(Reverse((_, pod))) = steps.pop() {
            (stepped, is_stepping[pod]) = (Some(pod), false);
            engines[pod].finish_step(|id, event| match (event, &mut running[id]) {
                (Event::FirstToken { cached }, Some((pick, served))) => {
                    (served.first_token, served.cached) = (now - calls[id].at, cached);
                    if policy.sees_first_tokens {
                        pick.first_token(now);
                        is_news = true;
                    }
                }
                (Event::Finished, slot) => {
                    if let Some((_, served)) = slot.take() {
                        outcome.add(
                            Served { total: now - calls[id].at, ..served },
                            &calls[id],
                            &fleet.hardware,
                        );
                    }
                    is_news = true;
                }
                _ => {}
            });
        }
        if is_news && !gate.is_empty() {
            gate.step(now);
        }
        let submit = |(id, pick): (usize, Pick)| {
            let (call, pod) =
                (&calls[id], usize::from(pick.primary.lease.endpoint().address().port()) - 1);
            engines[pod].submit(id, call.blocks(), call.turn.input, call.turn.output);
            running[id] = Some((pick, Served::default()));
            pod
        };
        let fed: Vec<_> = picked.lock().drain(..).map(submit).collect();
        for pod in fed.into_iter().chain(stepped) {
            if !is_stepping[pod]
                && let Some(time) = engines[pod].begin_step()
            {
                is_stepping[pod] = true;
                steps.push(Reverse((now + time, pod)));
            }
        }
    }
    Ok(outcome)
}
