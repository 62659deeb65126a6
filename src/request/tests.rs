use std::io::Write;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;

const LIMIT: usize = 1 << 20;

pub(crate) fn body(text: impl Into<Vec<u8>>) -> Body {
    Body::read(text.into(), &Headers::default(), LIMIT).unwrap()
}

fn body_with(header: (&str, &str), bytes: impl Into<Vec<u8>>) -> Result<Body, Unreadable> {
    Body::read(bytes.into(), &[header].into_iter().collect(), LIMIT)
}

fn renamed(mut body: Body, model: &str) -> String {
    body.set_model(model);
    String::from_utf8(body.finish().bytes).unwrap()
}

/// Such as `Text:user Image:"url"`.
fn prompt(text: &str) -> String {
    let show = |it: Piece<'_>| format!("{:?}:{}", it.kind, str::from_utf8(it.bytes).unwrap());
    body(text).prompt().map(show).collect::<Vec<_>>().join(" ")
}

#[test]
fn the_model_is_found_wherever_it_stands() {
    for text in [
        r#"{"model":"m"}"#,
        "\u{feff} {\r\n\t\"n\" : -1.5e3 , \"model\" : \"m\" , \"ok\" : true }\n",
        r#"{"messages":[{"model":"no","content":"\"model\": \"no\" ]} \\"}],"model":"m"}"#,
        r#"{"model":"first","model":"m"}"#,
        r#"{"mod\u0065l":"\u006d"}"#,
        r#"{"messages":7,"prompt":{"role":[]},"stream":"no","max_tokens":-1,"sampling_params":[],"model":"m"}"#,
    ] {
        assert_eq!(body(text).model(), "m", "{text}");
    }
}

#[test]
fn anything_else_has_no_model() {
    let long = json!({"model": "m".repeat(MAX_NAME_BYTES + 1)}).to_string();
    for text in [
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
        assert_eq!(body(text).model(), "", "{text}");
    }
}

#[test]
fn the_prompt_of_each_api_is_found() {
    for (text, expected) in [
        (r#"{"prompt":"a\nb"}"#, r"Text:a\nb"),
        (r#"{"prompt":["a","b"]}"#, "Text:a Next: Text:b"),
        (r#"{"prompt":[ 1, 2]}"#, "Tokens:[ 1, 2]"),
        (r#"{"input":[[1,2],[3]]}"#, "Tokens:[1,2] Next: Tokens:[3]"),
        (r#"{"token_ids":[1]}"#, "Tokens:[1]"),
        (r#"{"input_ids":[[1]],"text":null}"#, "Tokens:[1]"),
        (r#"{"text":"a"}"#, "Text:a"),
        (r#"{"prompt":"old","prompt":"new"}"#, "Text:new"),
        (
            r#"{"messages":[{"content":"hi","role":"user"},{"role":"assistant","content":null,"tool_calls":[{}]}],"tools":[1]}"#,
            "Json:[1] Text:user Text:hi Text:assistant Json:[{}]",
        ),
        (
            r#"{"messages":[{"content":[{"type":"text","text":"a"},{"image_url":{"url":"u"}},{"input_audio":{}},{"video_url":"v"},{"type":"new","new":1}]}]}"#,
            r#"Text:a Image:{"url":"u"} Audio:{} Video:"v""#,
        ),
        (
            r#"{"input":[{"role":"user","content":[{"text":"a"}]},{"output":"b"}],"text":{"text":"no"},"instructions":"i"}"#,
            "Text:i Text:user Text:a Text:b",
        ),
        (
            r#"{"messages":[{"content":[{"content":[{"text":"r","cache_control":{}},{"source":{}}]}]}],"system":[{"text":"x-anthropic-billing-header: 1"},{"text":"s"}]}"#,
            "Text:s Text:r Image:{}",
        ),
        (
            r#"{"messages":[{"content":[{"source":{"data":"a","type":"text"}},{"source":{"type":"content","content":[{"text":"b"},{"source":{"type":"base64","data":"c"} }]}},{"source":"d"}]}]}"#,
            r#"Text:a Text:b Image:{"type":"base64","data":"c"} Text:d"#,
        ),
        (r#"{"documents":["a","b"],"query":"q"}"#, "Text:q Text:a Next: Text:b"),
        (r#"{"query":"q","documents":[{"text":"a"}]}"#, "Text:q Text:a"),
        (r#"{"text_1":"q","text_2":["a"]}"#, "Text:q Text:a"),
    ] {
        assert_eq!(prompt(text), expected, "{text}");
    }
}

#[test]
fn a_prompt_of_countless_pieces_is_kept_in_few_and_whole() {
    let body = body(format!(
        r#"{{"messages":[{}{{"content":"last"}}]}}"#,
        r#"{"content":"","role":""},"#.repeat(99_999)
    ));
    assert_eq!(body.prompt().count(), 1 << 15);
    assert!(body.prompt().last().unwrap().bytes.ends_with(b"last"));
}

#[test]
fn the_output_limit_follows_each_apis_precedence() {
    for (text, expected) in [
        (r#"{"max_completion_tokens":5,"max_tokens":9}"#, Some(5)),
        (r#"{"max_completion_tokens":null,"max_tokens":9}"#, Some(9)),
        (r#"{"max_output_tokens":5}"#, Some(5)),
        (r#"{"sampling_params":{"stop":["}"],"max_new_tokens":5}}"#, Some(5)),
        (r#"{"sampling_params":{"max_tokens":5}}"#, Some(5)),
        (r#"{"max_tokens":"many"}"#, None),
    ] {
        assert_eq!(body(text).output_limit(), expected, "{text}");
    }
}

#[test]
fn the_nesting_limit_is_exact_in_and_out_of_the_prompt() {
    for key in ["messages", "other", "sampling_params"] {
        let nested = |depth: usize| {
            let (open, close) = ("[".repeat(depth - 1), "]".repeat(depth - 1));
            body_with(("a", "b"), format!(r#"{{"{key}":{open}{close},"model":"m"}}"#))
        };
        assert_eq!(nested(1000).unwrap().model(), "m");
        assert_eq!(nested(1001).unwrap_err(), Unreadable::TooDeep);
    }
}

#[test]
fn a_rewrite_changes_only_the_models_value() {
    for (text, expected) in [
        (
            r#"{ "seed":18446744073709551615, "model" : "\u0061" ,"temperature":0.10}"#,
            r#"{ "seed":18446744073709551615, "model" : "b\"" ,"temperature":0.10}"#,
        ),
        (r#"{"model":null}"#, r#"{"model":"b\""}"#),
        (r#" {"n":1}"#, r#" {"model":"b\"","n":1}"#),
        ("{ }", r#"{"model":"b\"" }"#),
        ("not JSON", "not JSON"),
    ] {
        assert_eq!(renamed(body(text), "b\""), expected);
    }
    assert_eq!(renamed(body(r#"{"model":"\u0061"}"#), "a"), r#"{"model":"\u0061"}"#);
}

fn upload(preamble: &str, model: &str) -> String {
    let part = |disposition, value| format!("--x y\r\n{disposition}\r\n\r\n{value}\r\n");
    let parts = [
        part(
            r#"Content-Disposition: form-data; name="file"; filename="a; name=model""#,
            "--x\r\n\r\n",
        ),
        part("content-type: text/plain\r\ncontent-disposition: form-data; NAME=model", model),
        part(r#"Content-Disposition: form-data; name="model"; filename="m""#, "a file"),
        part(r#"Content-Disposition: form-data; name="stream""#, "True"),
    ];
    format!("{preamble}{}--x y--\r\n", parts.concat())
}

#[test]
fn an_uploads_model_is_read_and_spliced() {
    let form = ("Content-Type", r#"Multipart/Form-Data; charset=utf-8; boundary="x y""#);
    for preamble in ["", "ignored\r\n"] {
        let text = upload(preamble, "whisper");
        let body = body_with(form, &*text).unwrap();
        assert_eq!((body.model(), body.asks_to_stream()), ("whisper", true));
        assert_eq!(renamed(body, "\"b"), upload(preamble, "\"b"));
        for cut in 0..text.len() - "\r\n".len() {
            assert_eq!(body_with(form, &text[..cut]).unwrap().model(), "");
        }
    }
}

#[test]
fn a_boundary_past_the_limit_hides_the_model() {
    for (length, model) in [(256, "m"), (257, "")] {
        let boundary = "b".repeat(length);
        let form = format!("multipart/form-data; boundary={boundary}");
        let text = upload("", "m").replace("x y", &boundary);
        assert_eq!(body_with(("content-type", &form), text).unwrap().model(), model);
    }
}

#[test]
fn content_past_six_levels_is_one_piece() {
    let nested =
        |depth| prompt(&format!(r#"{{"system":{}"a"{}}}"#, "[".repeat(depth), "]".repeat(depth)));
    assert_eq!([6, 7].map(nested), ["Text:a", r#"Json:["a"]"#]);
}

fn compressed(encoding: &str, plain: &[u8]) -> Vec<u8> {
    if encoding == "zstd" {
        return zstd::encode_all(plain, 1).unwrap();
    }
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_compressed_body_is_read_up_to_the_limit() {
    for encoding in ["gzip", "zstd", "GZIP"] {
        let read = |bytes: &[u8]| body_with(("content-encoding", encoding), bytes);
        let frames =
            [compressed(encoding, br#"{"model":"#), compressed(encoding, br#""a"}"#)].concat();
        assert_eq!(read(&frames).unwrap().model(), "a");
        assert_eq!(
            read(&frames).unwrap().finish(),
            Outgoing { bytes: frames.clone(), edited: false }
        );
        assert_eq!(renamed(read(&frames).unwrap(), "b"), r#"{"model":"b"}"#);
        assert_eq!(read(&frames[..frames.len() - 1]).unwrap().model(), "");

        assert_eq!(read(&compressed(encoding, &[0; LIMIT])).unwrap().plain().len(), LIMIT);
        let error = read(&compressed(encoding, &[0; LIMIT + 1])).unwrap_err();
        assert_eq!(error, Unreadable::ExpandsTooFar { limit: LIMIT });
    }
}

pub(crate) fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), ..Default::default() }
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
    prop::collection::vec(prop::sample::select(pieces.to_vec()), 0..30).prop_map(|it| it.concat())
}

fn object(values: impl Strategy<Value = Value>) -> impl Strategy<Value = Value> {
    let known = [
        "model",
        "messages",
        "prompt",
        "content",
        "role",
        "source",
        "tools",
        "stream",
        "max_tokens",
        "usage",
    ];
    let key =
        prop_oneof![3 => prop::sample::select(known.to_vec()).prop_map(String::from), 1 => text()];
    prop::collection::vec((key, values), 0..5)
        .prop_map(|it| Value::Object(it.into_iter().collect()))
}

pub(crate) fn value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        any::<Option<bool>>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        prop::collection::vec(any::<u16>(), 0..30).prop_map(Value::from),
        text().prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 20, 4, |inner| {
        prop_oneof![prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from), object(inner)]
    })
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn the_scan_agrees_with_a_full_parse(document in object(value()), cut: usize) {
        let model = document["model"].as_str().filter(|it| it.len() <= MAX_NAME_BYTES);
        for text in [format!("{document}"), format!("{document:#}")] {
            let read = body(&*text);
            prop_assert_eq!(read.model(), model.unwrap_or_default());
            prop_assert_eq!(read.asks_to_stream(), document["stream"] == true);
            prop_assert_eq!(read.output_limit(), document["max_tokens"].as_u64());
            let cut_short = body(&text.as_bytes()[..cut % text.len()]);
            prop_assert_eq!((cut_short.model(), cut_short.prompt().count()), ("", 0));
        }
    }

    #[test]
    fn the_prompts_spans_agree_with_a_full_parse(turns in prop::collection::vec((text(), text(), any::<bool>()), 0..5), other in value()) {
        let message = |(role, text, in_parts): &(String, String, bool)| match in_parts {
            true => json!({"role": role, "content": [{"type": "text", "text": text}], "other": other}),
            false => json!({"role": role, "content": text}),
        };
        let document = json!({"messages": turns.iter().map(message).collect::<Vec<_>>(), "other": other});
        let decode = |piece: Piece<'_>| serde_json::from_slice(&[b"\"", piece.bytes, b"\""].concat()).unwrap();
        let found: Vec<String> = body(format!("{document:#}")).prompt().map(decode).collect();
        prop_assert_eq!(found, turns.into_iter().flat_map(|(role, text, _)| [role, text]).collect::<Vec<_>>());
    }

    #[test]
    fn the_splice_agrees_with_a_full_parse(mut document in object(value()), name in text()) {
        let name = format!("new {name}");
        let had_model = document.get("model").is_some();
        let spliced = renamed(body(document.to_string()), &name);
        document["model"] = name.into();
        prop_assert_eq!(&serde_json::from_str::<Value>(&spliced).unwrap(), &document);
        if had_model {
prop_assert_eq!(spliced, document.to_string());
}
    }

    #[test]
    fn junk_after_an_open_string_is_no_model(junk in text()) {
        let read = body(format!(r#"{{"model":"m","messages":{junk}""#));
        prop_assert_eq!(read.model(), "");
    }
}
