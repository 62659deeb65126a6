//! gRPC's length-prefixed messages.
//!
//! tonic's codec keeps its buffers, as large as the largest message, until the stream ends. Here a
//! stream outlives its prompt by minutes, so each message gets a buffer that goes with it.

use bytes::{Buf, BufMut, Bytes};
use prost::Message;
use tonic::Status;

/// A compression flag, then the length.
const PREFIX_BYTES: usize = 5;
/// The most that is set aside on a length prefix's word, before the bytes have come.
const MAX_RESERVED_BYTES: usize = 64 << 20;

/// Appends one message to `out`.
pub(crate) fn encode(message: &impl Message, out: &mut Vec<u8>) {
    let length = message.encoded_len();
    out.reserve(PREFIX_BYTES + length);
    out.put_u8(0);
    out.put_u32(length as u32);
    message.encode_raw(out);
}

/// Finds the messages in a stream of HTTP/2 data frames.
#[derive(Default)]
pub(super) struct Deframer {
    /// What is left of the latest frame.
    input: Bytes,
    /// The start of a prefix or a message that spans frames.
    partial: Vec<u8>,
    /// The length of the message being read, once its prefix is in.
    length: Option<usize>,
}

pub(super) enum Deframed {
    /// A message of this length is next.
    Length(usize),
    Message(Bytes),
    NeedsInput,
}

impl Deframer {
    /// Gives the next frame, after [`Deframed::NeedsInput`].
    pub(super) fn feed(&mut self, frame: Bytes) {
        self.input = frame;
    }

    pub(super) fn has_input(&self) -> bool {
        !self.input.is_empty()
    }

    pub(super) fn next(&mut self) -> Result<Deframed, Status> {
        let Some(mut bytes) = self.take(self.length.unwrap_or(PREFIX_BYTES)) else {
            return Ok(Deframed::NeedsInput);
        };
        if self.length.take().is_some() {
            return Ok(Deframed::Message(bytes));
        }
        if bytes.get_u8() != 0 {
            return Err(Status::unimplemented("podpick does not take compressed gRPC messages"));
        }
        Ok(Deframed::Length(*self.length.insert(bytes.get_u32() as usize)))
    }

    /// The next `count` bytes, copied only if they span frames.
    fn take(&mut self, count: usize) -> Option<Bytes> {
        // Taking the input leaves no empty slice behind that would pin the connection's buffer.
        let mut input = std::mem::take(&mut self.input);
        let missing = count - self.partial.len();
        if input.len() > missing {
            self.input = input.split_off(missing);
        }
        if input.len() == count {
            return Some(input);
        }
        if !input.is_empty() {
            self.partial.reserve(missing.min(MAX_RESERVED_BYTES));
            self.partial.extend_from_slice(&input);
        }
        (self.partial.len() == count).then(|| std::mem::take(&mut self.partial).into())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn messages_survive_any_split(
            messages in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..40), 0..6),
            frame_size in 1..80usize,
        ) {
            let mut wire = Vec::new();
            messages.iter().for_each(|message| encode(message, &mut wire));
            let (mut deframer, mut received) = (Deframer::default(), Vec::new());
            for frame in wire.chunks(frame_size) {
                deframer.feed(Bytes::copy_from_slice(frame));
                loop {
                    match deframer.next().unwrap() {
                        Deframed::Length(_) => {}
                        Deframed::Message(bytes) => received.push(Vec::<u8>::decode(bytes).unwrap()),
                        Deframed::NeedsInput => break,
                    }
                }
            }
            prop_assert_eq!(received, messages);
            prop_assert_eq!(deframer.partial.capacity(), 0);
        }
    }

    #[test]
    fn a_compressed_message_is_refused() {
        let mut deframer = Deframer::default();
        deframer.feed(Bytes::from_static(&[1, 0, 0, 0, 0]));
        assert_eq!(deframer.next().err().unwrap().code(), tonic::Code::Unimplemented);
    }
}
