//! A request's body: read once, and passed on as it came, or with a value spliced in.

use super::fields::{Fields, Syntax};
use super::json::{MAX_DEPTH, Span, Stop};
use super::{Headers, Piece, encoding, multipart};

/// A body that is past a limit. One that merely makes no sense to us is not an error.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("the request body expands past the limit of {limit} bytes")]
    ExpandsTooFar { limit: usize },
    #[error("the request body is nested more than {MAX_DEPTH} levels deep")]
    TooDeep,
}

#[derive(Debug, Default)]
pub struct Body {
    original: Vec<u8>,
    /// What a compressed original expands to.
    expanded: Option<Vec<u8>>,
    fields: Fields,
    edits: Vec<(Span, String)>,
}

/// The bytes for the engine.
#[derive(Debug, PartialEq, Eq)]
pub struct Outgoing {
    pub bytes: Vec<u8>,
    /// If so they are not compressed, whatever the original was.
    pub edited: bool,
}

impl Body {
    /// `limit` is the most that a compressed body may expand to.
    pub fn read(original: Vec<u8>, headers: &Headers, limit: usize) -> Result<Self, Unreadable> {
        let expanded = match headers.encoding() {
            Some(encoding) => encoding::expand(encoding, &original, limit)?,
            None => None,
        };
        let plain = expanded.as_ref().unwrap_or(&original);
        let fields = if headers.has_type("multipart/form-data") {
            multipart::fields(headers.get("content-type").unwrap_or_default(), plain)
        } else {
            match Fields::of_json(plain) {
                Ok(fields) => Some(fields),
                Err(Stop::Malformed) => plain.starts_with(b"{").then(Fields::of_broken_json),
                Err(Stop::TooDeep) => return Err(Unreadable::TooDeep),
            }
        };
        Ok(Self { original, expanded, fields: fields.unwrap_or_default(), edits: Vec::new() })
    }

    /// A body that is not to be looked into.
    pub fn opaque(original: Vec<u8>) -> Self {
        Self { original, ..Self::default() }
    }

    /// Without compression or edits.
    pub fn plain(&self) -> &[u8] {
        self.expanded.as_ref().unwrap_or(&self.original)
    }

    /// `None` unless it was compressed, and could be expanded.
    pub fn expanded_bytes(&self) -> Option<usize> {
        self.expanded.as_ref().map(Vec::len)
    }

    /// Whether it starts as a JSON object, and is none.
    pub fn is_broken_json(&self) -> bool {
        matches!(self.fields.syntax, Syntax::BrokenJson)
    }

    /// As the client wrote it; empty if it named none.
    pub fn model(&self) -> &str {
        &self.fields.model
    }

    pub fn asks_to_stream(&self) -> bool {
        self.fields.stream
    }

    /// The most tokens that the response may have.
    pub fn output_limit(&self) -> Option<u64> {
        self.fields.output_limit()
    }

    /// What keeps this client's cached prompts apart from others', as JSON.
    pub fn cache_salt(&self) -> &[u8] {
        Some(&self.plain()[self.fields.cache_salt.clone()])
            .filter(|it| it != b"null")
            .unwrap_or_default()
    }

    /// Tools, then system text, then the rest, wherever they stand in the body.
    pub fn prompt(&self) -> impl Iterator<Item = Piece<'_>> {
        self.fields.prompt.pieces(self.plain())
    }

    /// Makes the body name `model`, if it has a place for one.
    pub fn set_model(&mut self, model: &str) {
        if model == self.model() {
            return;
        }
        match (self.fields.syntax, self.fields.model_span.clone()) {
            (Syntax::Multipart, Some(span)) => self.edits.push((span, model.to_owned())),
            (_, span) => self.set_member("model", span, serde_json::Value::from(model).to_string()),
        }
    }

    /// Sets the engine's `priority`, in a JSON body that has one or is for a model.
    pub fn set_priority(&mut self, priority: i64) {
        let span = self.fields.priority_span.clone();
        let is_for_model = self.fields.model_span.is_some() || self.prompt().next().is_some();
        if span.is_some() || priority != 0 && is_for_model {
            self.set_member("priority", span, priority.to_string());
        }
    }

    /// Replaces the value at `span`, or else adds the member at the front.
    fn set_member(&mut self, key: &str, span: Option<Span>, json: String) {
        let Syntax::Json { inside, is_empty } = &mut self.fields.syntax else { return };
        self.edits.push(match span {
            Some(span) => (span, json),
            None => {
                let comma = if std::mem::take(is_empty) { "" } else { "," };
                (*inside..*inside, format!(r#""{key}":{json}{comma}"#))
            }
        });
    }

    /// A copy that is not compressed, and names `model`.
    pub fn copy_for(&self, model: &str) -> Vec<u8> {
        let fields = Fields::of_model(&self.fields);
        let mut copy = Self { original: self.plain().to_vec(), fields, ..Self::default() };
        copy.set_model(model);
        copy.finish().bytes
    }

    /// Makes a compressed body go on expanded.
    pub fn discard_original(&mut self) {
        if let Some(expanded) = self.expanded.take() {
            self.original = expanded;
        }
    }

    pub fn finish(mut self) -> Outgoing {
        if self.edits.is_empty() {
            return Outgoing { bytes: self.original, edited: false };
        }
        let mut bytes = self.expanded.unwrap_or(self.original);
        // From the back, so that an edit does not move the place of the next.
        self.edits.sort_by_key(|(span, _)| std::cmp::Reverse(span.start));
        for (span, value) in self.edits {
            bytes.splice(span, value.into_bytes());
        }
        Outgoing { bytes, edited: true }
    }
}
