//! Models' names.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A longer name in a request is treated as none, which bounds what a client can make us keep.
pub const MAX_NAME_BYTES: usize = 256;

/// A name from an operator's file. It fits in a header, a form field and a label.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[schemars(with = "String")]
#[serde(try_from = "Option<String>")]
pub struct ModelName(pub String);

impl TryFrom<Option<String>> for ModelName {
    type Error = String;

    fn try_from(name: Option<String>) -> Result<Self, String> {
        let fits = |name: &String| {
            (1..=MAX_NAME_BYTES).contains(&name.len())
                && !name.contains(char::is_control)
                && name.trim() == name
        };
        name.filter(fits)
            .map(Self)
            .ok_or_else(|| format!("a model's name takes 1 to {MAX_NAME_BYTES} bytes, on one line, with no space around it"))
    }
}
