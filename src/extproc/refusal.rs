//! The reasons to answer a request instead of routing it.

use http::StatusCode;
use serde_json::json;

use crate::admission::Dropped;
use crate::observe::{ErrorCode, Refused};
use crate::request::Unreadable;
use crate::schedule::NoCandidate;

#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("the request body is over the limit of {limit} bytes")]
    BodyTooLarge { limit: usize },
    #[error("the request has too many or too large headers")]
    EnvelopeTooLarge,
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
    #[error("this gateway needs a content-length on a body that has trailers")]
    LengthRequired,
    #[error(transparent)]
    NoCandidate(#[from] NoCandidate),
    #[error(transparent)]
    Dropped(#[from] Dropped),
    #[error("the request body is not in its content-encoding")]
    Corrupt,
    #[error("the endpoint picker has no memory to spare for this request")]
    OutOfMemory,
    #[error("the endpoint picker failed on this request")]
    Internal,
}

impl Refusal {
    fn class(&self) -> (StatusCode, &'static str) {
        match self {
            Self::BodyTooLarge { .. }
            | Self::EnvelopeTooLarge
            | Self::Unreadable(Unreadable::ExpandsTooFar { .. }) => {
                (StatusCode::PAYLOAD_TOO_LARGE, "request_too_large")
            }
            Self::Unreadable(Unreadable::TooDeep) => (StatusCode::BAD_REQUEST, "request_too_deep"),
            Self::LengthRequired => (StatusCode::LENGTH_REQUIRED, "length_required"),
            Self::Corrupt => (StatusCode::BAD_REQUEST, "bad_encoding"),
            Self::OutOfMemory => (StatusCode::SERVICE_UNAVAILABLE, "out_of_memory"),
            Self::Internal => (StatusCode::INTERNAL_SERVER_ERROR, "internal_error"),
            Self::NoCandidate(NoCandidate::Busy | NoCandidate::Shed) => {
                (StatusCode::TOO_MANY_REQUESTS, "saturated")
            }
            Self::Dropped(Dropped::Full) => (StatusCode::TOO_MANY_REQUESTS, "queue_full"),
            Self::Dropped(Dropped::Expired) => (StatusCode::TOO_MANY_REQUESTS, "queue_timeout"),
            Self::NoCandidate(NoCandidate::NotCached) => {
                (StatusCode::PRECONDITION_FAILED, "not_cached")
            }
            Self::NoCandidate(_) | Self::Dropped(_) => {
                (StatusCode::SERVICE_UNAVAILABLE, "no_endpoints")
            }
        }
    }

    pub(super) fn status(&self) -> StatusCode {
        self.class().0
    }

    /// The error's `code` for clients, and the response code details in Envoy's access log.
    pub(super) fn code(&self) -> &'static str {
        self.class().1
    }

    pub(super) fn metric_code(&self) -> ErrorCode {
        match self.status() {
            StatusCode::SERVICE_UNAVAILABLE => ErrorCode::ServiceUnavailable,
            StatusCode::TOO_MANY_REQUESTS => ErrorCode::ResourceExhausted,
            StatusCode::PRECONDITION_FAILED => ErrorCode::PreconditionFailed,
            StatusCode::INTERNAL_SERVER_ERROR => ErrorCode::Internal,
            _ => ErrorCode::BadRequest,
        }
    }

    pub(super) fn for_record(&self) -> Refused {
        Refused { status: self.status().as_u16(), code: self.code(), message: self.to_string() }
    }

    /// llm-d's word for why a request was dropped, if it may succeed later.
    pub(super) fn reason(&self) -> Option<&'static str> {
        match (self, self.status()) {
            (Self::Dropped(Dropped::Expired), _) => Some("rejected-ttl-expired"),
            (Self::OutOfMemory, _) | (_, StatusCode::TOO_MANY_REQUESTS) => {
                Some("rejected-saturated")
            }
            (_, StatusCode::SERVICE_UNAVAILABLE) => Some("rejected-no-endpoints"),
            _ => None,
        }
    }

    /// An error in OpenAI's shape, so that client libraries show the message.
    pub(super) fn body(&self) -> String {
        let kind =
            if self.status().is_client_error() { "invalid_request_error" } else { "server_error" };
        json!({"error": {"message": self.to_string(), "type": kind, "param": null, "code": self.code()}}).to_string()
    }
}
