//! Reads the YAML or JSON that people write, and says where it is wrong.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::marker::PhantomData;
use std::path::Path;

use serde::de::{DeserializeOwned, DeserializeSeed};
use serde_saphyr::{Error, Location, MessageFormatter, UserMessageFormatter};

const MAX_FILE_BYTES: usize = 1 << 20;

/// A problem in a file, shown as `file:line:column: cause`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct Diagnostic {
    place: String,
    cause: String,
}

/// A document, and the name to blame for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    name: String,
    bytes: Vec<u8>,
}

impl Source {
    pub fn new(name: impl Into<String>, bytes: impl Into<Vec<u8>>) -> Self {
        Self { name: name.into(), bytes: bytes.into() }
    }

    pub fn read(path: &Path) -> Result<Self, Diagnostic> {
        let mut source = Self::new(path.display().to_string(), Vec::new());
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut source.bytes))
            .map_err(|error| source.problem(format_args!("cannot be read: {error}")))?;
        if source.bytes.len() > MAX_FILE_BYTES {
            return Err(source.problem("is over the limit of 1 MiB"));
        }
        Ok(source)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Diagnostic> {
        self.parse_with(PhantomData)
    }

    pub fn parse_with<T>(
        &self,
        seed: impl for<'de> DeserializeSeed<'de, Value = T>,
    ) -> Result<T, Diagnostic> {
        let options = serde_saphyr::options! {
            coerce_quoted_scalars: true,
            // Makes `labels:` with nothing after it an empty map.
            null_as_string: true,
            with_snippet: false,
            // A thousand endpoints may share one anchor. The other budgets still bound expansion.
            budget: serde_saphyr::budget! { enforce_alias_anchor_ratio: false },
        };
        serde_saphyr::with_deserializer_from_reader_with_options(self.bytes(), options, |yaml| {
            seed.deserialize(yaml)
        })
        .map_err(|error| self.explain(&error))
    }

    /// A problem with the document as a whole.
    pub fn problem(&self, cause: impl fmt::Display) -> Diagnostic {
        Diagnostic { place: self.name.clone(), cause: on_one_line(cause) }
    }

    pub fn problem_at(&self, at: Location, cause: impl fmt::Display) -> Diagnostic {
        Diagnostic {
            place: format!("{}:{}:{}", self.name, at.line(), at.column()),
            cause: on_one_line(cause),
        }
    }

    fn explain(&self, error: &Error) -> Diagnostic {
        let cause = match error.original_error() {
            Error::SerdeUnknownField { field, expected, .. } => {
                unknown("field", field, expected.iter().copied())
            }
            Error::SerdeUnknownVariant { variant, expected, .. } => {
                unknown("value", variant, expected.iter().copied())
            }
            other => UserMessageFormatter.format_message(other).into_owned(),
        };
        match error.location() {
            Some(location) => self.problem_at(location, cause),
            None => self.problem(cause),
        }
    }
}

/// A quoted name can hold a line break or a terminal escape, and this text goes to logs.
fn on_one_line(text: impl fmt::Display) -> String {
    let escape =
        |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    text.to_string().chars().map(escape).collect()
}

/// The message for a `name` that is not among `valid`, with the nearest that is.
pub fn unknown<'a>(what: &str, name: &str, valid: impl IntoIterator<Item = &'a str>) -> String {
    let lowercase = name.to_lowercase();
    let likeness =
        |valid: &str| strsim::normalized_damerau_levenshtein(&lowercase, &valid.to_lowercase());
    match valid.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) => format!("unknown {what} `{name}`; the nearest valid name is `{nearest}`"),
        None => format!("unknown {what} `{name}`; there is none to choose from"),
    }
}
