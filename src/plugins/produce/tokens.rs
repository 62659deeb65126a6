use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::render::{Renderer, RendererParameters};
use crate::prefix::{MediaEstimate, Tokens};
use crate::request::{Body, Headers};

/// Turns prompts into tokens. By default it estimates a token for each four bytes of text. With
/// `modelName` it asks a vLLM server to render each request, and estimates if that fails or is late.
#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct TokenParameters {
    /// The model that the rendering server has.
    model_name: Option<String>,
    vllm: Option<RendererParameters>,
    estimate: Option<MediaEstimate>,
}

pub struct TokenProducer {
    media: MediaEstimate,
    renderer: Option<Renderer>,
}

impl TryFrom<TokenParameters> for TokenProducer {
    type Error = String;

    fn try_from(parameters: TokenParameters) -> Result<Self, String> {
        let renderer =
            match (parameters.model_name.filter(|name| !name.is_empty()), parameters.vllm) {
                (Some(model), server) => Some(Renderer::new(model, server.unwrap_or_default())?),
                (None, Some(_)) => return Err("needs `modelName` with `vllm`".into()),
                (None, None) => None,
            };
        Ok(Self { media: parameters.estimate.unwrap_or_default(), renderer })
    }
}

impl TokenProducer {
    /// Keeps the first `limit` tokens. Also says whether rendering was tried and failed.
    pub async fn produce(&self, body: &Body, headers: &Headers, limit: usize) -> (Tokens, bool) {
        let rendered = match &self.renderer {
            Some(renderer) => renderer.render(body, headers, limit).await,
            None => None,
        };
        let estimate = Tokens::estimate(body, headers, &self.media, limit);
        match rendered {
            Some(Ok(mut tokens)) => {
                tokens.estimate = Some(estimate.into());
                (tokens, false)
            }
            failure => (estimate, failure.is_some()),
        }
    }
}
