//! Real tokens, from a vLLM server that renders requests.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Context;
use parking_lot::Mutex;

use crate::prefix::{Tokens, medium_token};
use crate::request::{Body, Headers, Kind};
use crate::scrape::{Client, Failure, Trust};
use crate::values::Period;

/// The APIs that vLLM renders, by the end of their paths. The longer of two comes first.
const APIS: [&str; 4] = ["/chat/completions", "/completions", "/messages", "/responses"];
/// How long a server that was late or out of reach is left alone.
const BACK_OFF: Duration = Duration::from_secs(2);

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub(super) struct RendererParameters {
    /// The rendering server.
    url: String,
    /// How long a request may wait for it. After it is late or out of reach, tokens are estimated
    /// for 2 s, and then one request tries it again.
    timeout: Period,
    /// How long a request with media may wait.
    mm_timeout: Period,
}

impl Default for RendererParameters {
    fn default() -> Self {
        Self {
            url: "http://localhost:8000".into(),
            timeout: Period::seconds(5),
            mm_timeout: Period::seconds(30),
        }
    }
}

pub(super) struct Renderer {
    model: String,
    parameters: RendererParameters,
    client: Client,
    is_failing: AtomicBool,
    /// `None` while the server answers.
    retry_at: Mutex<Option<Instant>>,
    /// Held by the one request that tries again, and so freed if its client leaves.
    trial: tokio::sync::Mutex<()>,
}

#[derive(Deserialize)]
struct Rendered {
    token_ids: Vec<u32>,
    features: Option<Features>,
}

/// By the kind of medium.
#[derive(Deserialize)]
struct Features {
    mm_hashes: BTreeMap<String, Vec<String>>,
    mm_placeholders: BTreeMap<String, Vec<Placeholder>>,
}

#[derive(Deserialize)]
struct Placeholder {
    offset: usize,
}

impl Renderer {
    pub(super) fn new(model: String, parameters: RendererParameters) -> Result<Self, String> {
        let url = parameters.url.parse::<http::Uri>().ok();
        let trust = match url.as_ref().and_then(http::Uri::scheme_str) {
            Some("http") => None,
            Some("https") => Some(Trust::default()),
            _ => return Err(format!("needs an http or https URL, not `{}`", parameters.url)),
        };
        let client = Client::new(trust.as_ref()).map_err(|error| format!("{error:#}"))?;
        Ok(Self {
            model,
            parameters,
            client,
            is_failing: AtomicBool::new(false),
            retry_at: Mutex::default(),
            trial: Default::default(),
        })
    }

    /// `None` for a request that is already tokens, or of an API that cannot be rendered.
    pub(super) async fn render(
        &self,
        body: &Body,
        headers: &Headers,
        limit: usize,
    ) -> Option<Result<Tokens, ()>> {
        let api = APIS.into_iter().find(|api| headers.path().ends_with(api))?;
        body.prompt().find(|piece| piece.kind == Kind::Text)?;
        let retry_at = *self.retry_at.lock();
        let trial =
            retry_at.filter(|&at| at <= Instant::now()).and_then(|_| self.trial.try_lock().ok());
        if retry_at.is_some() && trial.is_none() {
            return Some(Err(()));
        }
        let outcome = self.ask(api, body, limit).await;
        *self.retry_at.lock() =
            outcome.as_ref().is_err_and(is_outage).then(|| Instant::now() + BACK_OFF);
        // The server's own words may quote the prompt, so a failure has only its status.
        if let (Err(failure), false) = (&outcome, self.is_failing.swap(outcome.is_err(), Relaxed)) {
            tracing::warn!("estimating tokens, since rendering failed: {failure}");
        }
        Some(outcome.map_err(drop))
    }

    async fn ask(&self, api: &str, body: &Body, limit: usize) -> Result<Tokens, Failure> {
        let RendererParameters { url, timeout, mm_timeout } = &self.parameters;
        let has_media =
            body.prompt().any(|it| matches!(it.kind, Kind::Image | Kind::Audio | Kind::Video));
        let url = format!("{}/v1{api}/render", url.trim_end_matches('/'));
        let deadline = if has_media { mm_timeout.0 } else { timeout.0 };
        let page = self.client.post(&url, body.copy_for(&self.model), deadline).await?;
        let prompts = match api {
            "/completions" => serde_json::from_slice(&page),
            _ => serde_json::from_slice(&page).map(|one| vec![one]),
        };
        let mut tokens = Tokens::keeping(limit);
        (tokens.has_media, tokens.are_real) = (has_media, true);
        for (index, prompt) in
            prompts.ok().context("the answer has no token ids")?.into_iter().enumerate()
        {
            if index > 0 {
                tokens.start_next_prompt();
            }
            tokens.push_ids(Rendered::into_ids(prompt));
        }
        Ok(tokens)
    }
}

/// A server that rejects one request may well render the next.
fn is_outage(failure: &Failure) -> bool {
    match failure {
        Failure::Other(error) => {
            error.downcast_ref().is_some_and(hyper_util::client::legacy::Error::is_connect)
        }
        _ => matches!(failure, Failure::Refused | Failure::Timeout(_)),
    }
}

impl Rendered {
    /// Each medium's first token comes to stand for its content.
    fn into_ids(mut self) -> Vec<u32> {
        let Some(Features { mm_hashes, mm_placeholders }) = self.features else {
            return self.token_ids;
        };
        for (medium, hashes) in mm_hashes {
            for (hash, place) in
                hashes.iter().zip(mm_placeholders.get(&medium).into_iter().flatten())
            {
                if let Some(id) = self.token_ids.get_mut(place.offset) {
                    *id = medium_token(hash.as_bytes());
                }
            }
        }
        self.token_ids
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicU16, AtomicUsize};

    use http::StatusCode;
    use tokio::net::TcpListener;

    use super::*;
    use crate::request::tests::body;

    const HANG: u16 = 0;

    /// The status that it answers with, and how many requests it has had.
    type Server = Arc<(AtomicU16, AtomicUsize)>;

    async fn renderer(scheme: &str, status: u16) -> (Renderer, Server) {
        let server = Server::new((status.into(), 0.into()));
        let state = server.clone();
        let answer = async move || {
            state.1.fetch_add(1, Relaxed);
            match StatusCode::from_u16(state.0.load(Relaxed)) {
                Ok(status) => (status, r#"[{"token_ids":[1]}]"#),
                Err(_) => std::future::pending().await,
            }
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("{scheme}://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
        let parameters =
            RendererParameters { url, timeout: Period::seconds(1), ..Default::default() };
        let client = Client::new(None).unwrap();
        let plain = Renderer::new("m".into(), RendererParameters::default()).unwrap();
        (Renderer { parameters, client, ..plain }, server)
    }

    async fn renders(renderer: &Renderer) -> bool {
        let headers = [(":path", "/v1/completions")].into_iter().collect();
        renderer.render(&body(r#"{"prompt":"a"}"#), &headers, 9).await.unwrap().is_ok()
    }

    #[tokio::test]
    async fn a_late_server_is_left_alone_and_then_tried_by_one_request() {
        let (renderer, server) = renderer("http", HANG).await;
        let twice = async || {
            let outcomes = tokio::join!(renders(&renderer), renders(&renderer));
            (outcomes, server.1.load(Relaxed))
        };
        assert!(!renders(&renderer).await);
        server.0.store(200, Relaxed);
        assert_eq!(twice().await, ((false, false), 1));
        *renderer.retry_at.lock() = Some(Instant::now());
        assert_eq!(twice().await, ((true, false), 2));
        assert_eq!(twice().await, ((true, true), 4));
    }

    #[tokio::test]
    async fn a_failed_connection_starts_a_back_off_and_a_rejection_does_not() {
        for (scheme, backs_off) in [("https", true), ("http", false)] {
            let (renderer, _) = renderer(scheme, 400).await;
            assert!(!renders(&renderer).await);
            assert_eq!(renderer.retry_at.lock().is_some(), backs_off, "{scheme}");
        }
    }
}
