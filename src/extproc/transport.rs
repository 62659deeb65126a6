//! The HTTP/2 server under the gRPC services.

use std::time::Duration;

use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

/// A frozen Envoy keeps its streams open. A ping after this much silence, unanswered for as long
/// again, closes the connection and so frees its counts.
const KEEPALIVE: Duration = Duration::from_secs(5);
/// A long prompt arrives without waiting for a window update.
const STREAM_WINDOW_BYTES: u32 = 2 << 20;
/// The most that HTTP/2 allows, so that streams which are not being read cannot stall the rest.
const CONNECTION_WINDOW_BYTES: u32 = i32::MAX as u32;

/// Serves until `shutdown`, then closes the listener, sends GOAWAY and waits for the connections.
pub async fn serve(
    listener: TcpListener,
    routes: Routes,
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    Server::builder()
        .http2_keepalive_interval(Some(KEEPALIVE))
        .http2_keepalive_timeout(Some(KEEPALIVE))
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        // Envoy resets a stream for each client that leaves. Under the default limit, a burst of
        // them would close the connection and cut every other request on it.
        .http2_max_pending_accept_reset_streams(Some(usize::MAX))
        .http2_max_local_error_reset_streams(None)
        .add_routes(routes)
        .serve_with_incoming_shutdown(incoming, shutdown.cancelled())
        .await?;
    Ok(())
}
