use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::request::tests::{seeded, value};

/// The same for every split in two, and byte by byte.
#[track_caller]
fn read(is_stream: bool, response: &str) -> (u64, u64, Option<u64>) {
    let of = |pieces: &mut dyn Iterator<Item = &[u8]>| {
        let mut reader = UsageReader::new(is_stream);
        pieces.for_each(|piece| reader.feed(piece));
        reader.usage()
    };
    let bytes = response.as_bytes();
    let usage = of(&mut bytes.chunks(1));
    for at in 0..=bytes.len() {
        assert_eq!(of(&mut [&bytes[..at], &bytes[at..]].into_iter()), usage, "split at {at}");
    }
    (usage.input, usage.output, usage.cached)
}

fn in_every_framing(events: &[&str]) -> (u64, u64, Option<u64>) {
    let mut all = Vec::new();
    for end in ["\n", "\r\n", "\r"] {
        for field in ["data: ", "data:"] {
            let event = |data: &&str| {
                let data = data.replace('\n', &format!("{end}{field}"));
                format!(": \"ping{end}event: {{{end}{field}{data}{end}{end}")
            };
            all.push(read(true, &events.iter().map(event).collect::<String>()));
        }
    }
    all.dedup();
    assert_eq!(all.len(), 1, "{all:?}");
    all[0]
}

#[test]
fn each_api_is_read_whole() {
    for response in [
        r#"{"usage":{"prompt_tokens":11,"completion_tokens":7,"total_tokens":18,"prompt_tokens_details":{"cached_tokens":4}}}"#,
        r#"{"output":[],"usage":{"input_tokens":11,"input_tokens_details":{"cached_tokens":4},"output_tokens":7,"output_tokens_details":{"reasoning_tokens":2}}}"#,
        r#"{"usage":{"input_tokens":5,"cache_creation_input_tokens":2,"cache_read_input_tokens":4,"output_tokens":7}}"#,
        r#"{"usage":{"prompt_tokens":11,"input_tokens":11,"cache_read_input_tokens":4,"completion_tokens":7,"output_tokens":7}}"#,
        r#"{"text":"é","meta_info":{"prompt_tokens":11,"completion_tokens":7,"cached_tokens":4}}"#,
        r#"[{"meta_info":{"prompt_tokens":5,"completion_tokens":3,"cached_tokens":4}}, {"meta_info":{"prompt_tokens":6,"completion_tokens":4,"cached_tokens":0}}]"#,
    ] {
        assert_eq!(read(false, response), (11, 7, Some(4)), "{response}");
    }
}

#[test]
fn each_api_is_read_streamed() {
    let streams: [&[&str]; 5] = [
        // llama.cpp's own API.
        &[
            r#"{"tokens_predicted":1,"tokens_evaluated":11}"#,
            r#"{"tokens_predicted":7,"tokens_evaluated":11}"#,
        ],
        &[
            r#"{"choices":[{"delta":{"content":"é \"usage\":{\"prompt_tokens\":99} \\"}}],"usage":null}"#,
            r#"{"junk": [{"never closed"#,
            "{\"usage\":\n{\"prompt_tokens\":11,\n\"completion_tokens\":7}}",
            "[DONE]",
        ],
        &[
            r#"{"usage":{"prompt_tokens":11,"completion_tokens":1}}"#,
            r#"{"usage":{"prompt_tokens":11,"completion_tokens":7}}"#,
        ],
        &[
            r#"{"type":"response.created","response":{"usage":null}}"#,
            r#"{"type":"response.completed","response":{"usage":{"input_tokens":11,"output_tokens":7}}}"#,
        ],
        &[
            r#"{"type":"message_start","message":{"usage":{"input_tokens":11,"output_tokens":1}}}"#,
            r#"{"type":"message_delta","usage":{"output_tokens":7}}"#,
        ],
    ];
    for events in streams {
        assert_eq!(in_every_framing(events), (11, 7, None), "{events:?}");
    }
}

#[test]
fn counts_in_other_places_or_of_other_types_are_not_usage() {
    for response in [
        r#"{"content":[{"input":{"usage":{"input_tokens":9}}}]}"#,
        r#"{"data":[{"usage":{"prompt_tokens":9}}, {"usage":{"prompt_tokens":9}}],"prompt_tokens":9}"#,
        r#"{"usage":{"prompt_tokens":-1,"completion_tokens":"9","input_tokens":[9],"output_tokens":null,"total_tokens":9}}"#,
        r#"{"usage":[{"prompt_tokens":9}]}"#,
        r#"{"usage":{"prompt_tokens":9}"#,
    ] {
        assert_eq!(read(false, response), (0, 0, None), "{response}");
    }
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn usage_is_found_among_any_content(before in value(), after in value(), input: u32, output: u32) {
        let usage = json!({"prompt_tokens": input, "completion_tokens": output, "other": after});
        let response = json!({"choices": before, "usage": usage, "words": after});
        let expected = (input.into(), output.into(), None);
        prop_assert_eq!(read(false, &format!("{response:#}")), expected);
        prop_assert_eq!(read(true, &format!("data: {response}\n\n")), expected);
    }
}
