//! Fuzzes the readers of bodies against serde_json, and against themselves in other pieces.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Map, Value, json};

use super::sse::{Events, Part};
use super::*;
use crate::fuzz::{Target, pieces, texts};
use crate::prefix::{MediaEstimate, Tokens};

fn count_tokens(body: &Body, limit: usize) -> u64 {
    Tokens::estimate(body, Headers::NONE, &MediaEstimate::default(), limit).count()
}

pub(crate) const BODY: Target = Target {
    run: body,
    seeds: || {
        texts(&[
            r#"{"mod\u0065l":"m","stream":true,"max_tokens":5,"priority":1,"cache_salt":"s","prompt":["a\"\\","\ud83d\ude00"]}"#,
            r#"{"tools":[{}],"system":[{"text":"s"}],"messages":[{"role":"u","content":[{"image_url":"u"},{"video":1},{"input_audio":{}},{"source":{"type":"text","data":"a"}}],"tool_calls":[]}]}"#,
            r#"{"input":[[1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17],[3]],"max_output_tokens":1,"max_completion_tokens":null,"sampling_params":{"max_new_tokens":2}}"#,
            &json!({"text": r#"{"a":"b\\"} "#.repeat(12), "model": "m"}).to_string(),
        ])
    },
};

fn body(input: &[u8]) {
    let parsed = serde_json::from_slice::<Map<String, Value>>(input);
    let Ok(mut body) = Body::read(input.into(), Headers::NONE, usize::MAX) else {
        return assert!(parsed.is_err());
    };
    assert_eq!(count_tokens(&body, 0), count_tokens(&body, 99));
    let Ok(mut document) = parsed else {
        body.set_model("other");
        return assert_eq!(body.finish().bytes.is_empty(), input.is_empty());
    };
    let field = |key| document.get(key).unwrap_or(&Value::Null);
    let model = field("model").as_str().filter(|it| it.len() <= MAX_NAME_BYTES);
    assert_eq!(body.model(), model.unwrap_or_default());
    assert_eq!(body.asks_to_stream(), *field("stream") == true);
    assert_eq!(
        serde_json::from_slice(body.cache_salt()).unwrap_or(Value::Null),
        *field("cache_salt")
    );
    let limits = ["max_completion_tokens", "max_output_tokens", "max_tokens"];
    if let Some(limit) = limits.into_iter().find_map(|key| field(key).as_u64()) {
        assert_eq!(body.output_limit(), Some(limit));
    }
    for Piece { kind, bytes } in body.prompt() {
        match kind {
            Kind::Next => assert!(bytes.is_empty()),
            Kind::Text => {
                drop(serde_json::from_slice::<String>(&[b"\"", bytes, b"\""].concat()).unwrap())
            }
            _ => drop(serde_json::from_slice::<Value>(bytes).unwrap()),
        }
    }
    let is_for_model = document.contains_key("model") || body.prompt().next().is_some();
    body.set_model("\"other");
    body.set_priority(7);
    document.insert("model".into(), "\"other".into());
    if is_for_model || document.contains_key("priority") {
        document.insert("priority".into(), 7.into());
    }
    assert_eq!(serde_json::from_slice::<Map<_, _>>(&body.finish().bytes).unwrap(), document);
}

pub(crate) const MULTIPART: Target = Target {
    run: multipart,
    seeds: || {
        texts(&[
            "--b\r\nContent-Disposition: form-data; name=\"model\"\r\n\r\nm\r\n--b\r\ncontent-disposition: a; name=stream; filename=f\r\n\r\ntrue\r\n--b--",
        ])
    },
};

fn multipart(input: &[u8]) {
    let headers = [("content-type", "multipart/form-data; boundary=b")].into_iter().collect();
    let read = |bytes: &[u8]| Body::read(bytes.into(), &headers, usize::MAX).unwrap();
    let mut body = read(input);
    let streams = body.asks_to_stream();
    body.set_model("other");
    let Outgoing { bytes, edited } = body.finish();
    match edited {
        true => {
            assert_eq!((read(&bytes).model(), read(&bytes).asks_to_stream()), ("other", streams))
        }
        false => assert_eq!(bytes, input),
    }
    // As a file's content, it hides no field and makes none.
    let file =
        [b"--b\r\ncontent-disposition: form-data; name=f; filename=f\r\n\r\n", input].concat();
    if memchr::memmem::find(&file, b"\r\n--b").is_none() {
        let rest = b"\r\n--b\r\ncontent-disposition: form-data; name=model\r\n\r\nm\r\n--b--";
        let body = read(&[&file, &rest[..]].concat());
        assert_eq!((body.model(), body.asks_to_stream()), ("m", false));
    }
}

pub(crate) const IMAGE: Target = Target {
    run: image,
    seeds: || {
        let heads: [&[u8]; 6] = [
            b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\x08\0\0\0\x02\0",
            b"GIF89a\0\x01\0\x01",
            b"\xff\xd8\xff\xe0\0\x04ab\xff\xc0\0\x11\x08\x01\0\x01\0",
            b"RIFF\0\0\0\0WEBPVP8X\0\0\0\0\0\0\0\0\xff\0\0\xff\0\0",
            b"RIFF\0\0\0\0WEBPVP8L\0\0\0\0\x2f\xff\xff\x0f\0",
            b"RIFF\0\0\0\0WEBPVP8 \0\0\0\0\0\0\0\x9d\x01\x2a\0\x01\0\x01",
        ];
        heads.map(|head| [head, &[0; 8]].concat()).into()
    },
};

fn image(input: &[u8]) {
    let image = &input[..input.len() / 3 * 3];
    let url = format!("data:image/png;base64,{}", BASE64_STANDARD.encode(image));
    let body = tests::body(format!(r#"{{"messages":[{{"image_url":"{url}"}}]}}"#));
    // Being generic, this reader is compiled with our coverage counters.
    let size = imagesize::reader_size(std::io::Cursor::new(image.to_vec()));
    let pixels = size.map_or(640 * 360, |it| (it.width as u64).saturating_mul(it.height as u64));
    assert_eq!(count_tokens(&body, 0), (pixels / 1024).clamp(1, 1_000_000));
}

pub(crate) const USAGE: Target = Target {
    run: usage,
    seeds: || {
        texts(&[
            r#"{"a":["\"",{}],"usage":{"prompt_tokens":11,"completion_tokens":7,"prompt_tokens_details":{"cached_tokens":4}}}"#,
            r#"[{"meta_info":{"input_tokens":5,"cache_read_input_tokens":3}},{"tokens_predicted":1}]"#,
            ": a\r\nevent: b\ndata: {\"message\":{\"usage\":\rdata:{\"output_tokens\":1}}}\r\n\r\ndata: [DONE]\n\n",
        ])
    },
};

fn usage(input: &[u8]) {
    let read = |is_stream, pieces: &mut dyn Iterator<Item = &[u8]>| {
        let mut reader = UsageReader::new(is_stream);
        pieces.for_each(|piece| reader.feed(piece));
        reader.usage()
    };
    for is_stream in [false, true] {
        assert_eq!(read(is_stream, &mut pieces(input)), read(is_stream, &mut [input].into_iter()));
    }
    if let Ok(other) = serde_json::from_slice::<Value>(input) {
        let usage = json!({"a": other, "prompt_tokens": 11, "completion_tokens": 7, "z": other});
        let event = format!("data: {}\n\n", json!({"a": other, "usage": usage, "z": other}));
        let expected = Usage { input: 11, output: 7, cached: None };
        assert_eq!(read(true, &mut pieces(event.as_bytes())), expected);
    }
    if let Ok(text) = str::from_utf8(input) {
        assert_eq!(event_data(input), event_data_by_lines(text).as_bytes());
    }
}

/// With a line break for the end of each event.
fn event_data(stream: &[u8]) -> Vec<u8> {
    let (mut events, mut data) = (Events::default(), Vec::new());
    for piece in pieces(stream) {
        events.feed(piece, |part| match part {
            Part::Data(bytes) => data.extend(bytes),
            Part::EndOfEvent => data.push(b'\n'),
        });
    }
    data
}

fn event_data_by_lines(stream: &str) -> String {
    let stream = stream.replace("\r\n", "\n").replace('\r', "\n");
    let data =
        stream.lines().filter_map(|it| it.strip_prefix("data:").or(it.is_empty().then_some("\n")));
    data.collect()
}
