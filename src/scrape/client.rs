//! Fetches pages over kept-alive connections, within a size and a time.

use std::io::ErrorKind;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, StatusCode, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};

use super::Trust;

const MAX_PAGE_BYTES: usize = 8 << 20;
/// A rendered request carries its media, processed.
const MAX_ANSWER_BYTES: usize = 64 << 20;
/// Each pod's idle connections keep a buffer of this size. It also bounds an answer's headers.
const READ_BYTES: usize = 16 << 10;
const USER_AGENT: &str = concat!("podpick/", env!("CARGO_PKG_VERSION"));

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("the connection was refused")]
    Refused,
    #[error("the answer was {0}")]
    Status(StatusCode),
    #[error("there was no answer in {0:?}")]
    Timeout(Duration),
    #[error("{0:#}")]
    Other(anyhow::Error),
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        match error.chain().find_map(|cause| cause.downcast_ref::<std::io::Error>()) {
            Some(cause) if cause.kind() == ErrorKind::ConnectionRefused => Self::Refused,
            _ => Self::Other(error),
        }
    }
}

/// Follows no redirect, and sends no client's credentials.
pub struct Client(hyper_util::client::legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>);

impl Client {
    /// Without `trust`, no HTTPS server is trusted.
    pub fn new(trust: Option<&Trust>) -> anyhow::Result<Self> {
        let mut tcp = HttpConnector::new();
        tcp.set_nodelay(true);
        tcp.enforce_http(false);
        let tls = HttpsConnectorBuilder::new().with_tls_config(crate::tls::client_config(trust)?);
        let mut builder = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
        builder.pool_timer(TokioTimer::new()).http1_max_buf_size(READ_BYTES);
        Ok(Self(builder.build(tls.https_or_http().enable_http1().wrap_connector(tcp))))
    }

    pub async fn get(&self, url: &str, limit: Duration) -> Result<Bytes, Failure> {
        self.send(Request::get(url), Vec::new(), MAX_PAGE_BYTES, limit).await
    }

    pub async fn post(&self, url: &str, json: Vec<u8>, limit: Duration) -> Result<Bytes, Failure> {
        let request = Request::post(url).header(header::CONTENT_TYPE, "application/json");
        self.send(request, json, MAX_ANSWER_BYTES, limit).await
    }

    async fn send(
        &self,
        request: http::request::Builder,
        body: Vec<u8>,
        most: usize,
        limit: Duration,
    ) -> Result<Bytes, Failure> {
        let fetch = async {
            let request = request.header(header::USER_AGENT, USER_AGENT).body(body.into())?;
            let (head, body) = self.0.request(request).await?.into_parts();
            let page = Limited::new(body, most).collect().await;
            anyhow::Ok((head.status, page.map_err(anyhow::Error::from_boxed)?.to_bytes()))
        };
        match tokio::time::timeout(limit, fetch).await.map_err(|_| Failure::Timeout(limit))?? {
            (StatusCode::OK, page) => Ok(page),
            (status, _) => Err(Failure::Status(status)),
        }
    }
}

#[cfg(test)]
mod tests {
    use axum::extract::Path;

    use super::*;

    #[tokio::test]
    async fn pages_and_answers_are_limited_exactly() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let zeros = axum::routing::any(async |Path(size): Path<usize>| vec![0u8; size]);
        tokio::spawn(
            axum::serve(listener, axum::Router::new().route("/{size}", zeros)).into_future(),
        );
        let (client, limit) = (Client::new(None).unwrap(), Duration::from_secs(30));
        for past in [0, 1] {
            let url = |most| format!("http://{address}/{}", most + past);
            let page = client.get(&url(MAX_PAGE_BYTES), limit).await;
            let answer = client.post(&url(MAX_ANSWER_BYTES), Vec::new(), limit).await;
            assert_eq!([page.is_ok(), answer.is_ok()], [past == 0; 2]);
        }
    }
}
