//! Fuzzes gRPC's framing, and the state machine behind it.

use bytes::Bytes;

pub(crate) use super::exchange::tests::fuzz::EXCHANGE;
use super::framing::{Deframed, Deframer};
use crate::fuzz::{Target, pieces};

pub(crate) const FRAMING: Target = Target {
    run: framing,
    seeds: || vec![b"\0\0\0\0\x02ab\0\0\0\0\0\0\0\0\0\x14abcdefghijklmnopqrst\x01\0\0\0\0".into()],
};

fn framing(input: &[u8]) {
    let (mut expected, mut rest) = (Vec::new(), input);
    while let Some(([0, length @ ..], after)) = rest.split_first_chunk::<5>()
        && let Some((message, after)) = after.split_at_checked(u32::from_be_bytes(*length) as usize)
    {
        expected.push(message);
        rest = after;
    }
    assert_eq!(deframe(pieces(input)), expected);
    assert_eq!(deframe([input].into_iter()), expected);
}

fn deframe<'a>(mut frames: impl Iterator<Item = &'a [u8]>) -> Vec<Bytes> {
    let (mut deframer, mut messages) = (Deframer::default(), Vec::new());
    while let Ok(step) = deframer.next() {
        match step {
            Deframed::Length(_) => {}
            Deframed::Message(bytes) => messages.push(bytes),
            Deframed::NeedsInput => match frames.next() {
                Some(frame) => deframer.feed(Bytes::copy_from_slice(frame)),
                None => break,
            },
        }
    }
    messages
}
