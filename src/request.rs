//! Reads what routing needs from a request body, without changing or validating it.

mod json;

/// A longer name is treated as none, which bounds what a client can make us keep.
pub const MAX_MODEL_BYTES: usize = 256;

/// A JSON escape takes up to six bytes for one, and there are two quotes.
const MAX_MODEL_JSON_BYTES: usize = MAX_MODEL_BYTES * 6 + 2;

/// The top-level `model` of a JSON body. If the key is repeated the last wins, as in the engines.
pub fn model(body: &[u8]) -> Option<String> {
    let mut value = None;
    json::for_each_member(body, |member_key, member_value| {
        if json::is_string(member_key, "model") {
            value = Some(member_value);
        }
    })?;
    let value = value.filter(|value| value.len() <= MAX_MODEL_JSON_BYTES)?;
    serde_json::from_slice(value).ok().filter(|model: &String| model.len() <= MAX_MODEL_BYTES)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn the_model_is_found_wherever_it_stands() {
        for body in [
            r#"{"model":"m"}"#,
            "\u{feff} {\r\n\t\"n\" : -1.5e3 , \"model\" : \"m\" , \"ok\" : true }\n",
            r#"{"messages":[{"model":"no","content":"\"model\": \"no\" ]} \\"}],"model":"m"}"#,
            r#"{"model":"first","model":"m"}"#,
            r#"{"mod\u0065l":"\u006d"}"#,
        ] {
            assert_eq!(model(body.as_bytes()).as_deref(), Some("m"), "{body}");
        }
    }

    #[test]
    fn anything_else_has_no_model() {
        let long = json!({"model": "m".repeat(MAX_MODEL_BYTES + 1)}).to_string();
        for body in [
            "",
            "{}",
            "model=m",
            r#"["model"]"#,
            r#"{"model":7}"#,
            r#"{"model":null}"#,
            r#"{"a":{"model":"m"}}"#,
            r#"{"model":"m","prompt":"cut"#,
            r#"{"model":"m"} x"#,
            r#"{"model":"m",}"#,
            &long,
        ] {
            assert_eq!(model(body.as_bytes()), None, "{body}");
        }
    }

    #[test]
    fn nesting_takes_no_stack() {
        let depth = 1_000_000;
        let body = format!(r#"{{"a":{}{},"model":"m"}}"#, "[".repeat(depth), "]".repeat(depth));
        assert_eq!(model(body.as_bytes()).as_deref(), Some("m"));
    }

    fn text() -> impl Strategy<Value = String> {
        let pieces = [
            "\"",
            "\\",
            "\\\\",
            "{",
            "}",
            "[",
            "]",
            ",",
            "\n",
            "é",
            "model",
            "plain words that fill up a block",
        ];
        prop::collection::vec(prop::sample::select(pieces.to_vec()), 0..60)
            .prop_map(|it| it.concat())
    }

    fn object(values: impl Strategy<Value = Value>) -> impl Strategy<Value = Value> {
        let key = prop_oneof![Just("model".to_owned()), text()];
        prop::collection::vec((key, values), 0..4)
            .prop_map(|members| Value::Object(members.into_iter().collect()))
    }

    fn value() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![
            Just(Value::Null),
            any::<i64>().prop_map(Value::from),
            text().prop_map(Value::from)
        ];
        leaf.prop_recursive(3, 20, 4, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                object(inner)
            ]
        })
    }

    proptest! {
        #[test]
        fn the_scan_agrees_with_a_full_parse(document in object(value()), cut: usize) {
            let expected = document["model"].as_str().filter(|it| it.len() <= MAX_MODEL_BYTES).map(String::from);
            for body in [format!("{document}"), format!("{document:#}")] {
                prop_assert_eq!(&model(body.as_bytes()), &expected);
                prop_assert_eq!(model(&body.as_bytes()[..cut % body.len()]), None);
            }
        }

        #[test]
        fn junk_after_an_open_string_is_no_model(junk in text()) {
            let body = format!(r#"{{"model":"m","a":{junk}""#);
            prop_assert_eq!(model(body.as_bytes()), None);
        }
    }
}
