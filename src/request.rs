//! Reads what routing and the metrics need from a request and its response. It never validates
//! them: that is for the engine.

mod body;
mod encoding;
mod fields;
#[cfg(test)]
pub(crate) mod fuzz;
mod headers;
mod json;
mod multipart;
mod name;
mod prompt;
mod sse;
mod usage;

pub use body::{Body, Outgoing, Unreadable};
pub use encoding::Encoding;
pub use headers::Headers;
pub use name::{MAX_NAME_BYTES, ModelName};
pub use prompt::{Kind, Piece};
pub use usage::{Usage, UsageReader};

#[cfg(test)]
pub(crate) mod tests;
