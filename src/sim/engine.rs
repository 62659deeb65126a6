//! An OpenAI-style engine that takes time but computes nothing.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use http::{StatusCode, header};
use prometheus::{
    Gauge, IntCounter, IntGauge, Opts, Registry, TextEncoder,
    register_gauge_with_registry as gauge, register_int_counter_with_registry as counter,
    register_int_gauge_with_registry as int_gauge,
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use crate::observe::Raised;

const TOKEN: &str = " token";
const BYTES_PER_TOKEN: usize = 4;
const DEFAULT_MAX_TOKENS: u32 = 16;
const MAX_TOKENS: u32 = 1_000_000;

/// What a pod serves, and how fast.
#[derive(Clone, Debug, clap::Args)]
pub struct EngineOptions {
    /// A model to serve; requests for others get 404
    #[arg(long = "model", value_name = "NAME", default_value = "sim")]
    pub models: Vec<String>,
    /// Time from a request's start to its first token
    #[arg(long, value_name = "MS", default_value_t = 50)]
    pub first_token_ms: u16,
    /// Time between tokens
    #[arg(long, value_name = "MS", default_value_t = 10)]
    pub token_ms: u16,
    /// Requests that run at once; the rest wait
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = clap::value_parser!(u16).range(1..))]
    pub max_running: u16,
}

impl Default for EngineOptions {
    /// Serves the model `sim` with no delay.
    fn default() -> Self {
        Self { models: vec!["sim".into()], first_token_ms: 0, token_ms: 0, max_running: u16::MAX }
    }
}

#[derive(Deserialize)]
struct CompletionRequest {
    model: String,
    stream: Option<bool>,
    max_tokens: Option<u32>,
    max_completion_tokens: Option<u32>,
}

pub(super) struct Engine {
    options: EngineOptions,
    slots: Arc<Semaphore>,
    registry: Registry,
    running: IntGauge,
    waiting: IntGauge,
    cache_use: Gauge,
    prompt_tokens: IntCounter,
    generated_tokens: IntCounter,
}

impl Engine {
    pub(super) fn new(options: EngineOptions) -> prometheus::Result<Self> {
        let registry = Registry::new();
        let model = options.models.first().map_or("", String::as_str);
        let series = |name: &str, help: &str| {
            Opts::new(name, help).const_label("engine", "0").const_label("model_name", model)
        };
        let running = series("vllm:num_requests_running", "Requests that have a slot.");
        let waiting = series("vllm:num_requests_waiting", "Requests that wait for a slot.");
        let cache_use = series("vllm:kv_cache_usage_perc", "The share of slots in use.");
        let prompt_tokens = series("vllm:prompt_tokens_total", "Prompt tokens read.");
        let generated_tokens = series("vllm:generation_tokens_total", "Tokens generated.");
        Ok(Self {
            slots: Arc::new(Semaphore::new(options.max_running.into())),
            running: int_gauge!(running, registry)?,
            waiting: int_gauge!(waiting, registry)?,
            cache_use: gauge!(cache_use, registry)?,
            prompt_tokens: counter!(prompt_tokens, registry)?,
            generated_tokens: counter!(generated_tokens, registry)?,
            registry,
            options,
        })
    }

    pub(super) fn metrics(&self) -> Response {
        self.cache_use.set(self.running.get() as f64 / f64::from(self.options.max_running));
        TextEncoder::new()
            .encode_to_string(&self.registry.gather())
            .map_err(|it| it.to_string())
            .into_response()
    }

    pub(super) fn models(&self) -> Response {
        let card =
            |id| json!({"id": id, "object": "model", "created": 0, "owned_by": "podpick-sim"});
        Json(json!({"object": "list", "data": self.options.models.iter().map(card).collect::<Vec<_>>()})).into_response()
    }

    pub(super) async fn complete(self: Arc<Self>, is_chat: bool, body: &[u8]) -> Response {
        let request: CompletionRequest = match serde_json::from_slice(body) {
            Ok(request) => request,
            Err(cause) => return error(StatusCode::BAD_REQUEST, &cause.to_string()),
        };
        if !self.options.models.contains(&request.model) {
            return error(
                StatusCode::NOT_FOUND,
                &format!("this pod does not serve `{}`", request.model),
            );
        }
        let tokens =
            request.max_completion_tokens.or(request.max_tokens).unwrap_or(DEFAULT_MAX_TOKENS);
        if !(1..=MAX_TOKENS).contains(&tokens) {
            return error(
                StatusCode::BAD_REQUEST,
                &format!("max_tokens must be from 1 to {MAX_TOKENS}"),
            );
        }
        let prompt_tokens = body.len().div_ceil(BYTES_PER_TOKEN) as u64;
        let mut generation = Generation {
            engine: self,
            is_chat,
            model: request.model,
            prompt_tokens,
            tokens,
            done: 0,
            slot: None,
        };
        if request.stream != Some(true) {
            while generation.next_token().await {}
            return Json(generation.message(false)).into_response();
        }
        // As with vLLM, the headers go out at once, before the request has a slot.
        let events = stream::unfold(generation, |mut generation| async move {
            generation
                .next_token()
                .await
                .then(|| (Ok::<_, Infallible>(generation.event()), generation))
        });
        ([(header::CONTENT_TYPE, "text/event-stream")], Body::from_stream(events)).into_response()
    }
}

pub(super) fn error(status: StatusCode, message: &str) -> Response {
    (status, Json(json!({"error": {"message": message, "code": status.as_u16()}}))).into_response()
}

struct Slot {
    first_token_at: Instant,
    _held: (Option<OwnedSemaphorePermit>, Raised),
}

struct Generation {
    engine: Arc<Engine>,
    is_chat: bool,
    model: String,
    prompt_tokens: u64,
    tokens: u32,
    done: u32,
    slot: Option<Slot>,
}

impl Generation {
    /// Waits for the next token. False when there is none left.
    async fn next_token(&mut self) -> bool {
        if self.done == self.tokens {
            return false;
        }
        let engine = &self.engine;
        let millis = |count: u16| Duration::from_millis(count.into());
        let slot = match &self.slot {
            Some(slot) => slot,
            None => {
                let _waiting = Raised::new(&engine.waiting);
                let permit = engine.slots.clone().acquire_owned().await.ok();
                engine.prompt_tokens.inc_by(self.prompt_tokens);
                let first_token_at = Instant::now() + millis(engine.options.first_token_ms);
                self.slot
                    .insert(Slot { first_token_at, _held: (permit, Raised::new(&engine.running)) })
            }
        };
        let due = slot.first_token_at + millis(engine.options.token_ms) * self.done;
        // Even a sleep that is already due can wait for the timer's next millisecond.
        if due > Instant::now() {
            tokio::time::sleep_until(due).await;
        }
        engine.generated_tokens.inc();
        self.done += 1;
        true
    }

    fn event(&self) -> String {
        let end = if self.done == self.tokens { "data: [DONE]\n\n" } else { "" };
        format!("data: {}\n\n{end}", self.message(true))
    }

    /// The latest token if `streaming`, and otherwise the whole completion.
    fn message(&self, streaming: bool) -> Value {
        let text = TOKEN.repeat(if streaming { 1 } else { self.done as usize });
        let (object, field, content) = match (self.is_chat, streaming) {
            (true, true) => {
                ("chat.completion.chunk", "delta", json!({"role": "assistant", "content": text}))
            }
            (true, false) => {
                ("chat.completion", "message", json!({"role": "assistant", "content": text}))
            }
            (false, _) => ("text_completion", "text", json!(text)),
        };
        let finished = self.done == self.tokens;
        let usage = finished.then(|| {
            let total = self.prompt_tokens + u64::from(self.done);
            json!({"prompt_tokens": self.prompt_tokens, "completion_tokens": self.done, "total_tokens": total})
        });
        let choice =
            json!({"index": 0, field: content, "finish_reason": finished.then_some("length")});
        json!({"id": "cmpl-sim", "object": object, "created": 0, "model": self.model, "choices": [choice], "usage": usage})
    }
}
