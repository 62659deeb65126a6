//! Opens exchanges, and plays Envoy's messages to them.

pub(crate) mod fuzz;
mod messages;
mod modes;
mod properties;
mod refusals;
mod routing;
mod samples;
mod seen;

use envoy_types::pb::envoy::extensions::filters::http::ext_proc::v3::processing_mode::BodySendMode;

use self::messages::*;
use self::seen::{Seen, seen};
use super::*;
use crate::config::tests::load;
use crate::extproc::{DESTINATION, MODEL_NAME, REWRITE_HEADERS, Routing, Settings};
use crate::observe::{FlowMetrics, RequestMetrics};
use crate::pool::Pool;
use crate::pool::fixtures::{counts, pool};

const LIMIT: usize = 200_000;

fn open_with(pool: &Arc<Pool>, assumed_modes: Modes, sample_one_in: u32) -> Exchange {
    let settings = Settings {
        assumed_modes,
        max_body_bytes: LIMIT,
        memory_budget: 8 * LIMIT,
        honours_subset: true,
        emits_scores: false,
        sample_one_in,
    };
    let metrics = RequestMetrics::register(pool.clone(), &prometheus::Registry::new()).unwrap();
    let config = load("").unwrap();
    let router = Router::new(
        Routing::new(pool.clone(), config.plan, config.handling),
        settings,
        metrics.into(),
        FlowMetrics::register("pool", &prometheus::Registry::new()).unwrap(),
    );
    Exchange::new(Arc::new(router), Instant::now())
}

/// It samples every response that it can.
fn open(pool: &Arc<Pool>, request: BodyMode, response: BodyMode) -> Exchange {
    open_with(pool, Modes { request, response }, 1)
}

fn sampling(pool: &Arc<Pool>, one_in: u32) -> Exchange {
    open_with(pool, Modes { request: BodyMode::Buffered, response: BodyMode::None }, one_in)
}

fn full_duplex(pool: &Arc<Pool>) -> Exchange {
    open(pool, BodyMode::FullDuplex, BodyMode::FullDuplex)
}

fn lean(pool: &Arc<Pool>) -> Exchange {
    open(pool, BodyMode::Buffered, BodyMode::None)
}

fn replies(exchange: &mut Exchange, message: ProcessingRequest) -> Vec<Seen> {
    exchange.receive(message, Instant::now()).unwrap();
    assert!(exchange.poll_route(&mut Context::from_waker(std::task::Waker::noop())).is_ready());
    std::iter::from_fn(|| exchange.next_reply()).map(seen).collect()
}

/// The replies to `message` as text, such as `headers header=:1 metadata=:1; body 12 end`.
fn send(exchange: &mut Exchange, message: ProcessingRequest) -> String {
    let describe = |Seen { part, changes, chunk, .. }| {
        let chunk =
            chunk.map(|(bytes, end)| format!("{}{}", bytes.len(), if end { " end" } else { "" }));
        [part].into_iter().chain(changes).chain(chunk).collect::<Vec<_>>().join(" ")
    };
    let all: Vec<_> = replies(exchange, message).into_iter().map(describe).collect();
    all.join("; ").replace("127.0.0.1", "")
}
