//! Fuzzes a publisher's connection, and the batches that come over it.

use std::sync::Arc;

use futures_util::FutureExt;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncReadExt, join, sink};

use super::zmtp::Connection;
use super::{Follower, Subscription};
use crate::fuzz::{SEPARATOR, Target, messages};
use crate::pool::fixtures::{endpoint, pool};
use crate::prefix::Exact;

pub(crate) const ZMTP: Target = Target {
    run: zmtp,
    seeds: || {
        let greeting = b"\xff\0\0\0\0\0\0\0\0\x7f\x03\0NULL";
        let frames = b"\x04\x06\x05READY\x01\x01t\x04\x01p\x02\0\0\0\0\0\0\0\x02ab\0\0";
        vec![[&greeting[..], &[0; 48], frames].concat()]
    },
};

fn at_once<T>(future: impl Future<Output = T>) -> T {
    tokio::task::unconstrained(future).now_or_never().unwrap()
}

fn received(bytes: impl AsyncRead + Unpin) -> Vec<Vec<Vec<u8>>> {
    let Ok(mut connection) = at_once(Connection::open(join(bytes, sink()), "SUB")) else {
        return Vec::new();
    };
    std::iter::from_fn(|| at_once(connection.receive()).ok()).collect()
}

fn zmtp(input: &[u8]) {
    let messages = received(input);
    let (head, tail) =
        input.split_at(input.len() - input.last().map_or(0, |&it| usize::from(it) % input.len()));
    assert_eq!(received(head.chain(tail)), messages);
    let mut sent = Vec::new();
    if let Ok(mut connection) = at_once(Connection::open(join(input, &mut sent), "PUB")) {
        for frames in &messages {
            at_once(connection.send(&frames.iter().map(Vec::as_slice).collect::<Vec<_>>()))
                .unwrap();
        }
    }
    assert_eq!(received(&sent[..]), messages);
}

pub(crate) const EVENTS: Target = Target {
    run: events,
    seeds: || {
        let keys = json!([["a", "salt", ["b", 1], 7], null]);
        let batches = [
            json!([["BlockStored", [1, 2, 3], null, [1, 2, 3, 4, 5, 6], 2]]),
            json!([[
                "BlockStored",
                [5, 6],
                2,
                [1, 2, 3, 4],
                2,
                1,
                "CPU",
                "a",
                keys,
                0,
                "mla_attention"
            ]]),
            json!([
                ["BlockRemoved", [2, 1]],
                ["BlockStored", [1], 3, [1, 2], 2],
                ["BlockRemoved", [3, 6], "CPU"]
            ]),
            json!([{"type": "BlockStored", "block_hashes": [3], "medium": "CPU"}, ["AllBlocksCleared"]]),
        ];
        let message = |(number, events)| {
            [vec![number], rmp_serde::to_vec(&json!([1.5, events])).unwrap()].concat()
        };
        vec![(0..).zip(batches).map(message).collect::<Vec<_>>().join(SEPARATOR)]
    },
};

/// Each message is a batch's number in one byte, and its payload.
fn events(input: &[u8]) {
    const BUDGET_BYTES: usize = 8 * 230;
    let exact = Arc::new(Exact::new([1.0, 0.5, 0.0, 0.0], BUDGET_BYTES, false));
    let (topic, tiers) = (String::new(), vec![("cpu".into(), 1)]);
    let subscription =
        Subscription { exact: exact.clone(), topic, tiers, dials: None, listens: None };
    let mut follower = Follower::new(&subscription, endpoint(&pool(1), 1).id(), &drop);
    for (&number, payload) in messages(input).filter_map(<[u8]>::split_first) {
        follower.announce(number.into());
        follower.take(number.into(), payload);
        assert!(exact.size() <= 8);
    }
    drop(follower);
    assert_eq!(exact.size(), 0);
}
