//! The reasons to answer a request instead of routing it.

use http::StatusCode;
use serde_json::json;

use crate::observe::ErrorCode;
use crate::schedule::NoCandidate;

#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("the request body is over the limit of {limit} bytes")]
    BodyTooLarge { limit: usize },
    #[error(transparent)]
    NoCandidate(#[from] NoCandidate),
}

impl Refusal {
    pub(super) fn status(&self) -> StatusCode {
        match self {
            Self::BodyTooLarge { .. } => StatusCode::PAYLOAD_TOO_LARGE,
            Self::NoCandidate(_) => StatusCode::SERVICE_UNAVAILABLE,
        }
    }

    /// The error's `code` for clients, and the response code details in Envoy's access log.
    pub(super) fn code(&self) -> &'static str {
        match self {
            Self::BodyTooLarge { .. } => "request_too_large",
            Self::NoCandidate(_) => "no_endpoints",
        }
    }

    pub(super) fn metric_code(&self) -> ErrorCode {
        match self {
            Self::BodyTooLarge { .. } => ErrorCode::BadRequest,
            Self::NoCandidate(_) => ErrorCode::ServiceUnavailable,
        }
    }

    /// An error in OpenAI's shape, so that client libraries show the message.
    pub(super) fn body(&self) -> String {
        let kind =
            if self.status().is_client_error() { "invalid_request_error" } else { "server_error" };
        json!({"error": {"message": self.to_string(), "type": kind, "param": null, "code": self.code()}}).to_string()
    }
}
