//! The gRPC service: a thin shell that moves bytes between a stream and its [`Exchange`].

use std::convert::Infallible;
use std::future::{Ready, poll_fn, ready};
use std::mem::replace;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use bytes::Bytes;
use envoy_types::pb::envoy::service::ext_proc::v3::external_processor_server::SERVICE_NAME;
use futures_util::FutureExt;
use http::{HeaderMap, HeaderValue, Request, Response, header};
use http_body::{Body as _, Frame};
use tokio_util::task::AbortOnDropHandle;
use tonic::body::Body;
use tonic::server::NamedService;
use tonic::{Code, Status};

use super::exchange::Exchange;
use super::framing::{self, Deframed, Deframer};
use super::{Router, bulk};

/// Replies that are ready together go out together, up to about this size.
const BATCH_BYTES: usize = 32 << 10;

/// `envoy.service.ext_proc.v3.ExternalProcessor`, for a tonic server.
#[derive(Clone)]
pub struct ExtProc(pub Arc<Router>);

impl NamedService for ExtProc {
    const NAME: &'static str = SERVICE_NAME;
}

impl tower_service::Service<Request<Body>> for ExtProc {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = Ready<Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        if !request.uri().path().ends_with("/Process") {
            return ready(Ok(Status::unimplemented("the only method is Process").into_http()));
        }
        let stream = Box::new(Stream {
            inbound: request.into_body(),
            deframer: Deframer::default(),
            message: None,
            exchange: Exchange::new(self.0.clone(), Instant::now()),
            state: State::Open,
        });
        let mut response = Response::new(Body::new(Replies::Here(stream)));
        response
            .headers_mut()
            .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        ready(Ok(response))
    }
}

/// The response body. The server drops it, with the lease, when the stream ends.
enum Replies {
    Here(Box<Stream>),
    /// On a [`bulk`] thread, until it has its next frame.
    Away(AbortOnDropHandle<(Box<Stream>, Output)>),
    Lost,
}

type Output = Option<Result<Frame<Bytes>, Status>>;

impl http_body::Body for Replies {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Output> {
        if let Self::Here(stream) = &mut *self {
            let output = stream.poll_output(context, false);
            if output.is_ready() || !stream.is_next_step_long() {
                return output;
            }
            if let Self::Here(mut stream) = replace(&mut *self, Self::Lost) {
                *self = Self::Away(bulk::spawn(async move {
                    let output = poll_fn(|context| stream.poll_output(context, true)).await;
                    (stream, output)
                }));
            }
        }
        let Self::Away(task) = &mut *self else { return Poll::Ready(None) };
        let output;
        (*self, output) = match ready!(task.poll_unpin(context)) {
            Ok((stream, output)) => (Self::Here(stream), output),
            Err(error) => (Self::Lost, Some(Err(Status::internal(error.to_string())))),
        };
        Poll::Ready(output)
    }
}

/// It reads a message only when the replies before it have been taken, so back-pressure needs no
/// queue.
struct Stream {
    inbound: Body,
    deframer: Deframer,
    /// Whole, and not yet decoded.
    message: Option<Bytes>,
    exchange: Exchange,
    state: State,
}

enum State {
    Open,
    Closing(Status),
    Closed,
}

impl Stream {
    fn is_next_step_long(&self) -> bool {
        self.message.as_ref().is_some_and(|it| it.len() > bulk::LARGE_BYTES)
            || self.exchange.is_deciding_on_much()
    }

    /// Takes one step with the inbound bytes. An error is the status to close with, even OK.
    fn poll_inbound(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Status>> {
        if let Some(bytes) = self.message.take() {
            return Poll::Ready(self.exchange.decode(bytes, Instant::now()));
        }
        let is_deciding = self.exchange.poll_route(context).is_pending();
        if self.exchange.has_reply() {
            return Poll::Ready(Ok(()));
        } else if self.exchange.is_over() {
            return Poll::Ready(Err(Status::ok("")));
        } else if is_deciding {
            // Reading on shows when the client of a queued request has left.
            return if self.deframer.has_input() {
                Poll::Pending
            } else {
                self.poll_input(context)
            };
        }
        match self.deframer.next()? {
            Deframed::Length(length) => self.exchange.expect(length)?,
            Deframed::Message(bytes) => self.message = Some(bytes),
            Deframed::NeedsInput => return self.poll_input(context),
        }
        Poll::Ready(Ok(()))
    }

    fn poll_input(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Status>> {
        // Envoy's normal way to end a stream is to reset it.
        let Some(Ok(frame)) = ready!(Pin::new(&mut self.inbound).poll_frame(context)) else {
            return Poll::Ready(Err(Status::ok("")));
        };
        self.deframer.feed(frame.into_data().unwrap_or_default());
        Poll::Ready(Ok(()))
    }

    /// Without `may_take_long`, it is also pending before a long step, and nothing will wake it.
    fn poll_output(&mut self, context: &mut Context<'_>, may_take_long: bool) -> Poll<Output> {
        let mut batch = Vec::new();
        while batch.len() < BATCH_BYTES && matches!(self.state, State::Open) {
            if let Some(reply) = self.exchange.next_reply() {
                framing::encode(&reply, &mut batch);
                continue;
            }
            let must_leave = !may_take_long && self.is_next_step_long();
            match if must_leave { Poll::Pending } else { self.poll_inbound(context) } {
                Poll::Ready(Ok(())) => {}
                Poll::Ready(Err(status)) => self.state = State::Closing(status),
                Poll::Pending if batch.is_empty() => return Poll::Pending,
                Poll::Pending => break,
            }
        }
        if !batch.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(batch.into()))));
        }
        let State::Closing(status) = replace(&mut self.state, State::Closed) else {
            return Poll::Ready(None);
        };
        self.exchange.close(status.code());
        if status.code() != Code::Ok {
            tracing::warn!("cannot serve a stream: {}", status.message());
        }
        let mut trailers = HeaderMap::new();
        Poll::Ready(Some(status.add_header(&mut trailers).map(|()| Frame::trailers(trailers))))
    }
}
