//! Reads the YAML or JSON that people write, and says where it is wrong.

use std::fmt;
use std::marker::PhantomData;
use std::path::Path;

use serde::Deserialize;
use serde::de::{DeserializeOwned, DeserializeSeed, Deserializer};
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{Error, Location, MessageFormatter, UserMessageFormatter};

const MAX_DEPTH: usize = 64;
/// Values and bytes of text, with aliases expanded. A file without any stays below both.
const MAX_EVENTS: usize = 1_000_000;
const MAX_TEXT_BYTES: usize = 16 << 20;

/// A problem in a file, shown as `file:line:column: cause`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct Diagnostic {
    place: String,
    cause: String,
}

/// A document, and the name to blame for it.
#[derive(Clone, Debug)]
pub struct Source {
    name: String,
    bytes: Vec<u8>,
    explain_field: ExplainField,
}

/// Gives a better message for an unknown field than its nearest valid one, if it has one.
type ExplainField = fn(&str, &[&str]) -> Option<String>;

impl PartialEq for Source {
    fn eq(&self, other: &Self) -> bool {
        self.bytes == other.bytes
    }
}

/// Says when a file that is read again and again has a new version. Contents are compared, not
/// events or times, since a ConfigMap changes by swapping a symlink.
pub struct Settling {
    last_read: Result<Source, Diagnostic>,
    is_given: bool,
}

impl Settling {
    pub fn new(first: Source) -> Self {
        Self { last_read: Ok(first), is_given: true }
    }

    /// Gives each version once, when it has been read twice running or is `known_whole`: a file
    /// that is still being written may parse all the same.
    pub fn observe(
        &mut self,
        read: Result<Source, Diagnostic>,
        known_whole: bool,
    ) -> Option<Result<Source, Diagnostic>> {
        let has_settled = read == self.last_read;
        let is_due = known_whole || has_settled && !self.is_given;
        (self.last_read, self.is_given) = (read, has_settled || known_whole);
        is_due.then(|| self.last_read.clone())
    }
}

impl Source {
    pub fn new(name: impl Into<String>, bytes: impl Into<Vec<u8>>) -> Self {
        Self { name: name.into(), bytes: bytes.into(), explain_field: |_, _| None }
    }

    pub fn explaining_fields(self, explain_field: ExplainField) -> Self {
        Self { explain_field, ..self }
    }

    pub fn read(path: &Path) -> Result<Self, Diagnostic> {
        let source = Self::new(path.display().to_string(), Vec::new());
        let bytes = crate::small_file::read(path)
            .map_err(|error| source.problem(format_args!("cannot be read: {error}")))?;
        Ok(Self { bytes, ..source })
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
            budget: serde_saphyr::budget! {
                enforce_alias_anchor_ratio: false,
                max_aliases: MAX_EVENTS,
                max_merge_keys: MAX_EVENTS,
                max_events: MAX_EVENTS,
                max_depth: MAX_DEPTH,
                max_total_scalar_bytes: MAX_TEXT_BYTES,
            },
        };
        let document = without_last_separator(&self.bytes);
        serde_saphyr::with_deserializer_from_reader_with_options(document, options, |yaml| {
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
                (self.explain_field)(field, expected)
                    .unwrap_or_else(|| unknown("field", field, expected.iter().copied()))
            }
            Error::SerdeUnknownVariant { variant, expected, .. } => {
                unknown("value", variant, expected.iter().copied())
            }
            Error::Unexpected { expected: "sequence start", .. } => "expected a list".into(),
            Error::Unexpected { expected: "mapping start", .. } => {
                "expected `key: value` pairs".into()
            }
            Error::InvalidScalar { ty: "boolean", .. } => "expected true or false".into(),
            Error::InvalidScalar { ty: "i32" | "i64", .. } => "expected a whole number".into(),
            Error::InvalidScalar { ty: "u16" | "u32" | "u64", .. } => {
                "expected a whole number, 0 or more".into()
            }
            Error::InvalidScalar { ty: "floating point", .. } => "expected a number".into(),
            Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => {
                format!("is nested more than {MAX_DEPTH} levels deep")
            }
            Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } => {
                "is too large with its anchors and aliases written out".into()
            }
            // The bytes are in memory, so only decoding them can fail.
            Error::IOError { .. } => "is not valid text; save it as UTF-8".into(),
            other => UserMessageFormatter.format_message(other).into_owned(),
        };
        let Some(location) = error.location() else { return self.problem(cause) };
        let line = self
            .bytes
            .split(|&byte| byte == b'\n')
            .nth((location.line() as usize).saturating_sub(1));
        self.problem_at(location, cause + hint(&String::from_utf8_lossy(line.unwrap_or_default())))
    }
}

/// Templates end a document with `---`, which to YAML begins a second, empty one.
fn without_last_separator(bytes: &[u8]) -> &[u8] {
    let mut end = bytes.len();
    for line in bytes.split_inclusive(|&byte| byte == b'\n').rev() {
        end -= line.len();
        if line.trim_ascii_end() == b"---" {
            return &bytes[..end];
        } else if !matches!(line.trim_ascii_start(), [] | [b'#', ..]) {
            break;
        }
    }
    bytes
}

/// For a line that looks right in an editor, or where it was pasted from.
fn hint(line: &str) -> &'static str {
    match line.trim_start() {
        _ if line.contains('\u{a0}') => " (this line has a no-break space; retype it)",
        text if text.starts_with("```") => " (remove this Markdown fence)",
        text if text.starts_with("//") => " (a comment starts with #)",
        _ => "",
    }
}

/// A quoted name can hold a line break or a terminal escape, and this text goes to logs.
fn on_one_line(text: impl fmt::Display) -> String {
    let escape =
        |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    text.to_string().chars().map(escape).collect()
}

/// For a list or map field: null, as generators write an empty one, is the same as leaving it out.
pub fn null_as_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    field: D,
) -> Result<T, D::Error> {
    Option::deserialize(field).map(Option::unwrap_or_default)
}

/// The message for a `name` that is not among `valid`, with the nearest that is.
pub fn unknown<'a>(what: &str, name: &str, valid: impl IntoIterator<Item = &'a str>) -> String {
    // Comparing is quadratic, and the start of an absurdly long name will do.
    let simplify = |name: &str| name.chars().take(64).collect::<String>().to_lowercase();
    let given = simplify(name);
    // Edit distance finds slips of the finger, and shared letter pairs find a plugin of the same kind.
    let likeness = |valid: String| {
        strsim::normalized_damerau_levenshtein(&given, &valid)
            + strsim::sorensen_dice(&given, &valid)
    };
    let rated = valid.into_iter().map(|valid| (likeness(simplify(valid)), valid));
    match rated.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((_, nearest)) => {
            format!("unknown {what} `{name}`; the nearest valid name is `{nearest}`")
        }
        None => format!("unknown {what} `{name}`; there is none to choose from"),
    }
}
