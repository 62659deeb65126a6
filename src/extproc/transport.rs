//! The HTTP/2 server under the gRPC services.
//!
//! A connection and all its streams stay on one thread. They share one HTTP/2 state anyway, and
//! handing them between threads costs a quarter to a third of a short request's CPU.

use std::net::TcpStream;
use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::Context;
use futures_util::stream;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic::transport::Server;

/// A frozen Envoy keeps its streams open. A ping after this much silence, unanswered for as long
/// again, closes the connection and so frees its counts.
const KEEPALIVE: Duration = Duration::from_secs(5);
/// A long prompt arrives without waiting for a window update.
const STREAM_WINDOW_BYTES: u32 = 2 << 20;
/// The most that HTTP/2 allows, so that streams which are not being read cannot stall the rest.
const CONNECTION_WINDOW_BYTES: u32 = i32::MAX as u32;
/// The wait after a failed accept, which would otherwise spin when out of file descriptors.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// Serves until `shutdown`, then closes the listener, sends GOAWAY and waits for the connections.
pub(crate) async fn serve(
    listener: TcpListener,
    routes: Routes,
    threads: NonZeroUsize,
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    let workers = (0..threads.get()).map(|_| Worker::spawn(routes.clone(), shutdown.clone()));
    let workers = workers.collect::<Result<Vec<_>, _>>().context("cannot start a thread")?;
    shutdown.run_until_cancelled(accept(listener, &workers)).await;
    for worker in workers {
        worker.finished.await??;
    }
    Ok(())
}

/// Deals connections to the workers in turn.
async fn accept(listener: TcpListener, workers: &[Worker]) {
    for worker in workers.iter().cycle() {
        match listener.accept().await.and_then(|(socket, _)| socket.into_std()) {
            Ok(socket) => drop(worker.connections.send(socket)),
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(ACCEPT_RETRY).await;
            }
        }
    }
}

struct Worker {
    connections: mpsc::UnboundedSender<TcpStream>,
    finished: oneshot::Receiver<Result<(), tonic::transport::Error>>,
}

impl Worker {
    fn spawn(routes: Routes, shutdown: CancellationToken) -> std::io::Result<Self> {
        let (connections, mut dealt) = mpsc::unbounded_channel();
        let (finish, finished) = oneshot::channel();
        let adopt = |socket: TcpStream| {
            socket.set_nodelay(true).and_then(|()| tokio::net::TcpStream::from_std(socket))
        };
        let incoming =
            stream::poll_fn(move |context| dealt.poll_recv(context).map(|it| it.map(adopt)));
        let server = http2_server()
            .add_routes(routes)
            .serve_with_incoming_shutdown(incoming, shutdown.cancelled_owned());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        std::thread::Builder::new()
            .name("grpc".into())
            .spawn(move || finish.send(runtime.block_on(server)))?;
        Ok(Self { connections, finished })
    }
}

fn http2_server() -> Server {
    Server::builder()
        .http2_keepalive_interval(Some(KEEPALIVE))
        .http2_keepalive_timeout(Some(KEEPALIVE))
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        // Envoy resets a stream for each client that leaves. Under the default limit, a burst of
        // them would close the connection and cut every other request on it.
        .http2_max_pending_accept_reset_streams(Some(usize::MAX))
        .http2_max_local_error_reset_streams(None)
}
