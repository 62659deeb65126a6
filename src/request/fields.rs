//! The fields that routing needs, found in one pass over a JSON body.
//!
//! The APIs agree on their keys where they overlap, so the path does not matter.

use super::MAX_NAME_BYTES;
use super::json::{Cursor, Span, Stop};
use super::prompt::Prompt;

/// A JSON escape takes up to six bytes for one, and there are two quotes.
const MAX_NAME_JSON_BYTES: usize = MAX_NAME_BYTES * 6 + 2;

/// Of a repeated key the last counts, as in the engines.
#[derive(Debug, Default)]
pub(super) struct Fields {
    pub(super) syntax: Syntax,
    /// Empty if the value is missing, or is no name.
    pub(super) model: String,
    pub(super) model_span: Option<Span>,
    pub(super) priority_span: Option<Span>,
    pub(super) stream: bool,
    /// In order of precedence.
    output_limits: [Option<u64>; 4],
    pub(super) cache_salt: Span,
    pub(super) prompt: Prompt,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) enum Syntax {
    #[default]
    Unknown,
    /// `inside` follows the opening brace.
    Json {
        inside: usize,
        is_empty: bool,
    },
    BrokenJson,
    Multipart,
}

impl Fields {
    pub(super) fn of_json(bytes: &[u8]) -> Result<Self, Stop> {
        let (mut fields, mut cursor) = (Self::default(), Cursor::new(bytes));
        let (inside, mut is_empty) = (cursor.position() + 1, true);
        cursor.members(|cursor, key| {
            is_empty = false;
            fields.read(cursor, key)
        })?;
        if cursor.peek().is_some() {
            return Err(Stop::Malformed);
        }
        fields.syntax = Syntax::Json { inside, is_empty };
        if let Some(span) = fields.model_span.clone().filter(|it| it.len() <= MAX_NAME_JSON_BYTES) {
            fields.name_model(serde_json::from_slice(&bytes[span]).unwrap_or_default());
        }
        Ok(fields)
    }

    pub(super) fn of_broken_json() -> Self {
        Self { syntax: Syntax::BrokenJson, ..Self::default() }
    }

    /// Only what it takes to splice the model.
    pub(super) fn of_model(other: &Self) -> Self {
        Self {
            syntax: other.syntax,
            model: other.model.clone(),
            model_span: other.model_span.clone(),
            ..Self::default()
        }
    }

    pub(super) fn name_model(&mut self, name: String) {
        self.model = if name.len() <= MAX_NAME_BYTES { name } else { String::new() };
    }

    pub(super) fn output_limit(&self) -> Option<u64> {
        self.output_limits.into_iter().flatten().next()
    }

    fn read(&mut self, cursor: &mut Cursor<'_>, key: &[u8]) -> Result<(), Stop> {
        match key {
            b"model" => self.model_span = Some(cursor.skip()?),
            b"stream" => self.stream = cursor.skip().map(|span| cursor.text(span))? == b"true",
            b"priority" => self.priority_span = Some(cursor.skip()?),
            b"cache_salt" => self.cache_salt = cursor.skip()?,
            b"max_completion_tokens" => self.output_limits[0] = count(cursor)?,
            b"max_output_tokens" => self.output_limits[1] = count(cursor)?,
            b"max_tokens" => self.output_limits[2] = count(cursor)?,
            b"sampling_params" if cursor.peek() == Some(b'{') => {
                cursor.members(|cursor, key| match key {
                    b"max_tokens" | b"max_new_tokens" => {
                        count(cursor).map(|limit| self.output_limits[3] = limit)
                    }
                    _ => cursor.skip().map(drop),
                })?;
            }
            _ => self.prompt.read(cursor, key)?,
        }
        Ok(())
    }
}

fn count(cursor: &mut Cursor<'_>) -> Result<Option<u64>, Stop> {
    let span = cursor.skip()?;
    Ok(str::from_utf8(cursor.text(span)).ok().and_then(|digits| digits.parse().ok()))
}
