//! One ZeroMQ connection: ZMTP 3.0 without security (RFC 23 of rfc.zeromq.org).
//!
//! The `zeromq` crate reserves whatever length a frame claims, so one bad frame would end the process.

use std::io::{Error, ErrorKind, Result};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufStream};

pub(super) const MAX_MESSAGE_BYTES: u64 = 16 << 20;
const MAX_FRAMES: usize = 8;
const MORE: u8 = 1;
const LONG: u8 = 2;
const COMMAND: u8 = 4;

pub(super) struct Connection<S>(BufStream<S>);

fn invalid(cause: &str) -> Error {
    Error::new(ErrorKind::InvalidData, cause)
}

impl<S: AsyncRead + AsyncWrite + Unpin> Connection<S> {
    /// `role` is our socket's type, such as `SUB`.
    pub(super) async fn open(stream: S, role: &str) -> Result<Self> {
        let (mut connection, mut greeting) = (Self(BufStream::new(stream)), [0; 64]);
        greeting[..16].copy_from_slice(b"\xff\0\0\0\0\0\0\0\0\x7f\x03\0NULL");
        connection.0.write_all(&greeting).await?;
        connection.0.flush().await?;
        connection.0.read_exact(&mut greeting).await?;
        if greeting[0] != 0xff || greeting[10] < 3 || !greeting[12..].starts_with(b"NULL\0") {
            return Err(invalid("the peer is not a plain ZeroMQ socket"));
        }
        let length = (role.len() as u32).to_be_bytes();
        let ready = [b"\x05READY\x0bSocket-Type", &length[..], role.as_bytes()].concat();
        connection.write(COMMAND, &ready).await?;
        connection.0.flush().await?;
        match connection.read(MAX_MESSAGE_BYTES).await? {
            (_, reply) if reply.starts_with(b"\x05READY") => Ok(connection),
            _ => Err(invalid("the peer refused the handshake")),
        }
    }

    pub(super) async fn subscribe(stream: S, topic: &str) -> Result<Self> {
        let mut connection = Self::open(stream, "SUB").await?;
        connection.send(&[&[&[1], topic.as_bytes()].concat()]).await?;
        Ok(connection)
    }

    async fn write(&mut self, flags: u8, body: &[u8]) -> Result<()> {
        match u8::try_from(body.len()) {
            Ok(length) => self.0.write_all(&[flags, length]).await?,
            Err(_) => {
                self.0.write_u8(flags | LONG).await?;
                self.0.write_u64(body.len() as u64).await?;
            }
        }
        self.0.write_all(body).await
    }

    async fn read(&mut self, limit: u64) -> Result<(u8, Vec<u8>)> {
        let flags = self.0.read_u8().await?;
        let length = match flags & LONG {
            0 => self.0.read_u8().await?.into(),
            _ => self.0.read_u64().await?,
        };
        if length > limit {
            return Err(invalid("a message is over 16 MiB"));
        }
        let mut body = Vec::with_capacity(length.min(64 << 10) as usize);
        (&mut self.0).take(length).read_to_end(&mut body).await?;
        (body.len() as u64 == length)
            .then_some((flags, body))
            .ok_or(ErrorKind::UnexpectedEof.into())
    }

    pub(super) async fn send(&mut self, frames: &[&[u8]]) -> Result<()> {
        for (index, frame) in frames.iter().enumerate() {
            self.write(if index + 1 < frames.len() { MORE } else { 0 }, frame).await?;
        }
        self.0.flush().await
    }

    pub(super) async fn receive(&mut self) -> Result<Vec<Vec<u8>>> {
        let (mut frames, mut room) = (Vec::new(), MAX_MESSAGE_BYTES);
        while frames.len() < MAX_FRAMES {
            let (flags, body) = self.read(room).await?;
            if flags & COMMAND == 0 {
                room -= body.len() as u64;
                frames.push(body);
                if flags & MORE == 0 {
                    return Ok(frames);
                }
            }
        }
        Err(invalid("a message has over 8 frames"))
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use proptest::prelude::*;

    use super::*;

    fn receive(bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        let mut connection = Connection(BufStream::new(tokio::io::join(bytes, tokio::io::sink())));
        tokio::task::unconstrained(connection.receive()).now_or_never().unwrap()
    }

    #[test]
    fn a_message_past_a_limit_is_refused_before_it_is_read() {
        let claim = |length: u64| [&[MORE, 1, 0, LONG][..], &length.to_be_bytes()].concat();
        let failure = |bytes: &[u8]| receive(bytes).unwrap_err().kind();
        assert_eq!(failure(&claim(MAX_MESSAGE_BYTES - 1)), ErrorKind::UnexpectedEof);
        assert_eq!(failure(&claim(MAX_MESSAGE_BYTES)), ErrorKind::InvalidData);
        assert_eq!(failure(&claim(u64::MAX)), ErrorKind::InvalidData);
        let frames = |count: usize| [[MORE, 0].repeat(count - 1), vec![0, 0]].concat();
        assert_eq!(receive(&frames(8)).unwrap().len(), 8);
        assert_eq!(failure(&frames(9)), ErrorKind::InvalidData);
    }

    proptest! {
        #[test]
        fn any_bytes_give_no_more_than_they_hold(bytes in prop::collection::vec(0..8u8, 0..40)) {
            prop_assert!(receive(&bytes).unwrap_or_default().concat().len() <= bytes.len());
        }
    }
}
