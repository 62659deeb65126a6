//! A simulated model server: the engine behind HTTP/1.1 and cleartext HTTP/2, and the request
//! headers with which tests control it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Context;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use http_body::Frame;
use http_body_util::{BodyExt, BodyStream, StreamBody};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::api::Api;
use super::engine::{Engine, EngineOptions, error};

/// On a response: the pod's name.
pub const POD_HEADER: &str = "x-sim-pod";
/// On a request: `headers` holds the response back until a release, and `body` holds all of it
/// that follows the first chunk.
pub const HOLD_HEADER: &str = "x-sim-hold";
/// On a request: the response is the request's body and trailers, with each request header
/// under [`ECHO_PREFIX`].
pub const ECHO_HEADER: &str = "x-sim-echo";
pub const ECHO_PREFIX: &str = "x-echo-";
/// On an echoed request: the response pauses after this many bytes.
pub const SPLIT_HEADER: &str = "x-sim-split";

/// On a POST: the status to fail with.
pub const STATUS_HEADER: &str = "x-sim-status";

/// What `/metrics` gives.
#[derive(Clone, Default)]
pub enum MetricsPage {
    #[default]
    Live,
    Fixed(bytes::Bytes),
    Failing,
    Stalled,
}

/// What a test has made go wrong.
#[derive(Clone, Default)]
struct Faults {
    metrics: MetricsPage,
    delay: Duration,
    status: Option<StatusCode>,
}

/// A running pod. Dropping it closes its port.
pub struct Pod {
    pub address: SocketAddr,
    shared: Arc<Shared>,
    _running: DropGuard,
}

struct Shared {
    name: HeaderValue,
    engine: Arc<Engine>,
    releases: watch::Sender<()>,
    received: AtomicUsize,
    scrapes: AtomicUsize,
    faults: Mutex<Faults>,
}

impl Pod {
    pub async fn start(
        name: &str,
        address: SocketAddr,
        options: EngineOptions,
    ) -> anyhow::Result<Self> {
        let listener = TcpListener::bind(address)
            .await
            .with_context(|| format!("cannot listen on {address}"))?;
        let address = listener.local_addr()?;
        let shared = Arc::new(Shared {
            name: name.parse().context("a pod's name must fit in a header")?,
            engine: Arc::new(Engine::new(options)?),
            releases: watch::Sender::new(()),
            received: AtomicUsize::new(0),
            scrapes: AtomicUsize::new(0),
            faults: Mutex::default(),
        });
        let routes = axum::Router::new().fallback(handle).with_state(shared.clone());
        let stop = CancellationToken::new();
        let server = axum::serve(listener.tap_io(|socket| drop(socket.set_nodelay(true))), routes);
        tokio::spawn(server.with_graceful_shutdown(stop.clone().cancelled_owned()).into_future());
        Ok(Self { address, shared, _running: stop.drop_guard() })
    }

    /// Named by their numbers, on any free ports.
    pub async fn start_many(count: usize, options: &EngineOptions) -> anyhow::Result<Vec<Self>> {
        let start = async |number: usize| {
            Self::start(&number.to_string(), super::process::loopback(0), options.clone()).await
        };
        futures_util::future::try_join_all((0..count).map(start)).await
    }

    /// Requests whose headers have arrived, ever, apart from podpick's scrapes.
    pub fn received(&self) -> usize {
        self.shared.received.load(Relaxed)
    }

    /// Requests that have been read whole, and wait for [`Pod::release`].
    pub fn held(&self) -> usize {
        self.shared.releases.receiver_count()
    }

    /// How often its metrics have been asked for.
    pub fn scrapes(&self) -> usize {
        self.shared.scrapes.load(Relaxed)
    }

    pub fn set_metrics(&self, page: MetricsPage) {
        self.shared.faults.lock().metrics = page;
    }

    /// Makes each POST wait this long before it is looked at.
    pub fn set_delay(&self, delay: Duration) {
        self.shared.faults.lock().delay = delay;
    }

    /// Makes each POST fail with this status, or with `None` heals it.
    pub fn set_status(&self, status: Option<StatusCode>) {
        self.shared.faults.lock().status = status;
    }

    /// Changes what it serves, as loading an adapter does.
    pub fn set_models(&self, models: &[&str]) {
        *self.shared.engine.models.write() = models.iter().map(|&it| it.to_owned()).collect();
    }

    /// Lets every held request go on, as does `POST /sim/release`.
    pub fn release(&self) {
        self.shared.releases.send_replace(());
    }
}

async fn handle(State(pod): State<Arc<Shared>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let text = |name| head.headers.get(name).and_then(|it| it.to_str().ok()).unwrap_or_default();
    let is_scrape = head.method == Method::GET && text(header::USER_AGENT).starts_with("podpick/");
    pod.received.fetch_add(usize::from(!is_scrape), Relaxed);
    let faults = pod.faults.lock().clone();
    if head.method == Method::POST && !faults.delay.is_zero() {
        tokio::time::sleep(faults.delay).await;
    }
    let key = pod.engine.options.api_key.as_deref();
    let is_allowed = key.is_none() || text(header::AUTHORIZATION).strip_prefix("Bearer ") == key;
    let Ok(body) = body.collect().await else {
        return error(StatusCode::BAD_REQUEST, "the request body was cut off");
    };
    let (trailers, body) = (body.trailers().cloned(), body.to_bytes());
    let asked = text(HeaderName::from_static(STATUS_HEADER)).parse().ok();
    if let Some(status) = faults.status.or(asked).filter(|_| head.method == Method::POST) {
        return error(status, "a simulated failure");
    }
    let hold = head.headers.get(HOLD_HEADER).map(HeaderValue::as_bytes);
    if hold == Some(b"headers") {
        let _ = pod.releases.subscribe().changed().await;
    }
    let mut response = match (&head.method, head.uri.path()) {
        _ if head.headers.contains_key(ECHO_HEADER) => echo(&head.headers, body, trailers),
        (_, path) if path.starts_with("/v1") && !is_allowed => {
            error(StatusCode::UNAUTHORIZED, "Unauthorized")
        }
        (&Method::POST, path) if let Some(api) = Api::at(path) => {
            pod.engine.clone().complete(api, &body).await
        }
        (&Method::POST, "/v1/audio/transcriptions") => pod.engine.transcribe(&body),
        (&Method::GET | &Method::HEAD, "/v1/models") => pod.engine.models(),
        (&Method::POST, "/v1/chat/completions/render") => pod.engine.render(&body),
        (&Method::GET, "/metrics") => {
            pod.scrapes.fetch_add(1, Relaxed);
            match faults.metrics {
                MetricsPage::Live => pod.engine.metrics(),
                MetricsPage::Fixed(page) => page.into_response(),
                MetricsPage::Failing => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
                MetricsPage::Stalled => std::future::pending().await,
            }
        }
        (&Method::GET, "/health") => StatusCode::OK.into_response(),
        (&Method::POST, "/sim/release") => {
            pod.releases.send_replace(());
            StatusCode::NO_CONTENT.into_response()
        }
        _ => error(StatusCode::NOT_FOUND, "no such method and path"),
    };
    response.headers_mut().insert(POD_HEADER, pod.name.clone());
    if hold == Some(b"body") {
        return response.map(|body| hold_after_first_chunk(body, pod.releases.subscribe()));
    }
    response
}

fn echo(headers: &HeaderMap, mut body: bytes::Bytes, trailers: Option<HeaderMap>) -> Response {
    let split = headers.get(SPLIT_HEADER).and_then(|at| at.to_str().ok()?.parse().ok());
    let rest = split.map(|at: usize| Frame::data(body.split_off(at.min(body.len()))));
    let rest = stream::iter(rest).then(async |rest| {
        tokio::time::sleep(Duration::from_millis(5)).await;
        rest
    });
    let frames = stream::iter([Frame::data(body)])
        .chain(rest)
        .chain(stream::iter(trailers.map(Frame::trailers)));
    let mut response = Response::new(Body::new(StreamBody::new(frames.map(Ok::<_, axum::Error>))));
    for name in [header::CONTENT_TYPE, header::CONTENT_ENCODING] {
        response
            .headers_mut()
            .extend(headers.get(&name).map(|value| (name.clone(), value.clone())));
    }
    for (name, value) in headers {
        if let Ok(name) = HeaderName::try_from(format!("{ECHO_PREFIX}{name}")) {
            response.headers_mut().append(name, value.clone());
        }
    }
    response
}

fn hold_after_first_chunk(body: Body, mut release: watch::Receiver<()>) -> Body {
    let frames = async move {
        let (first, rest) = BodyStream::new(body).into_future().await;
        let rest = async move {
            let _ = release.changed().await;
            rest
        };
        stream::iter(first).chain(stream::once(rest).flatten())
    };
    Body::new(StreamBody::new(stream::once(frames).flatten()))
}
