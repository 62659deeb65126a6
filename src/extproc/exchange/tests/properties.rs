//! What holds for any messages, in any order.

use proptest::prelude::*;
use proptest::sample::select;

use super::*;

fn any_mode() -> impl Strategy<Value = BodyMode> {
    select(vec![BodyMode::FullDuplex, BodyMode::Buffered, BodyMode::Streamed, BodyMode::None])
}

fn any_bytes() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![
        4 => prop::collection::vec(any::<u8>(), 0..8),
        2 => Just(br#"{"model":"m"}"#.to_vec()),
        1 => (60_000..130_000usize).prop_map(|size| (0..size).map(|it| (it % 251) as u8).collect()),
    ]
}

fn any_message() -> impl Strategy<Value = ProcessingRequest> {
    prop_oneof![
        2 => any::<bool>().prop_map(|end| headers(&[], end)),
        4 => (any_bytes(), any::<bool>()).prop_map(|(bytes, end)| body(bytes, end)),
        1 => Just(trailers()),
        1 => Just(response_headers()),
        1 => (1..5u16).prop_map(served_by),
        2 => (any_bytes(), any::<bool>()).prop_map(|(bytes, end)| response_body(bytes, end)),
        1 => Just(response_trailers()),
        1 => Just(ProcessingRequest::default()),
        1 => (select(&["200", "204", "413", "503", "junk"]), any::<bool>()).prop_map(|(status, end)| response_with(status, end)),
        1 => any_opening(),
    ]
}

/// Request headers that state the modes, which are lean's more often than any others.
fn any_opening() -> impl Strategy<Value = ProcessingRequest> {
    let stated = || (0..5).prop_map(|mode| BodySendMode::try_from(mode).unwrap());
    let response = prop_oneof![Just(BodySendMode::None), stated()];
    (stated(), response, any::<bool>())
        .prop_map(|(request, response, end)| with_modes(headers(&[], end), request, response))
}

/// The name of the reply that Envoy waits for after `message`.
fn awaited(message: &ProcessingRequest) -> Option<&'static str> {
    Some(match message.request.as_ref()? {
        Message::RequestHeaders(_) => "headers",
        Message::RequestBody(_) => "body",
        Message::RequestTrailers(_) => "trailers",
        Message::ResponseHeaders(_) => "response-headers",
        Message::ResponseBody(_) => "response-body",
        Message::ResponseTrailers(_) => "response-trailers",
    })
}

proptest! {
    #[test]
    fn any_messages_in_any_order_pick_and_count_at_most_once(
        pods in 0..4u16,
        modes in (any_mode(), any_mode()),
        messages in prop::collection::vec(any_message(), 0..12),
    ) {
        let pool = pool(pods);
        let mut exchange = open(&pool, modes.0, modes.1);
        let (mut picks, mut refused, mut served) = (0, false, None);
        for message in messages {
            if matches!(message.request, Some(Message::ResponseHeaders(_))) && !refused {
                served.get_or_insert(message.metadata_context.is_some());
            }
            for reply in replies(&mut exchange, message) {
                prop_assert!(!refused, "a reply after a refusal");
                refused = reply.part.parse::<u16>().is_ok();
                picks += reply.changes.iter().filter(|it| it.starts_with("metadata=")).count();
                prop_assert!(reply.chunk.is_none_or(|(bytes, _)| bytes.len() < 64_000));
            }
            prop_assert!(picks + usize::from(refused) <= 1);
            prop_assert_eq!(counts(&pool).iter().sum::<u32>(), u32::from(picks == 1 || served == Some(true)));
        }
        drop(exchange);
        prop_assert_eq!(counts(&pool), vec![0; pods.into()]);
    }

    #[test]
    fn outside_full_duplex_each_message_gets_its_one_reply_or_a_refusal(
        opening in any_opening(),
        is_rewritten: bool,
        messages in prop::collection::vec(any_message(), 0..12),
    ) {
        let pool = pool(1);
        let mut exchange = lean(&pool);
        let rewrite = [(REWRITE_HEADERS[0], "other")];
        let opening = ProcessingRequest { protocol_config: opening.protocol_config, ..headers(&rewrite[..is_rewritten.into()], false) };
        for message in [opening].into_iter().chain(messages) {
            let awaited = awaited(&message);
            let parts: Vec<_> = replies(&mut exchange, message).into_iter().map(|it| it.part).collect();
            prop_assert!(counts(&pool)[0] <= 1);
            if exchange.is_over() || [exchange.modes.request, exchange.modes.response].contains(&BodyMode::FullDuplex) {
                break;
            }
            prop_assert_eq!(parts, Vec::from_iter(awaited));
        }
    }

    #[test]
    fn sampling_adds_one_override_where_envoy_takes_it_and_changes_nothing_else(
        opening in any_opening(),
        messages in prop::collection::vec(any_message(), 0..12),
    ) {
        let pools = [pool(1), pool(1)];
        let [mut plain, mut sampled] = [0, 1].map(|one_in| sampling(&pools[one_in as usize], one_in));
        let (mut config, mut overrides) = (opening.protocol_config.unwrap(), 0);
        for message in [opening].into_iter().chain(messages) {
            config = message.protocol_config.unwrap_or(config);
            let mut seen = replies(&mut sampled, message.clone());
            for reply in &mut seen {
                let Some(asked) = reply.mode_override.take() else { continue };
                overrides += 1;
                prop_assert_eq!((overrides, reply.part.as_str()), (1, "response-headers"));
                prop_assert_eq!([config.response_body_mode(), asked.response_body_mode()], [BodySendMode::None, BodySendMode::Streamed]);
                prop_assert_eq!(asked.request_body_mode(), config.request_body_mode());
                prop_assert_ne!(asked.request_body_mode(), BodySendMode::FullDuplexStreamed);
            }
            prop_assert!(seen == replies(&mut plain, message));
            prop_assert_eq!(counts(&pools[0]), counts(&pools[1]));
        }
    }

    #[test]
    fn full_duplex_returns_each_body_whole_and_ends_it_once(
        chunks in prop::collection::vec(any_bytes(), 1..5).prop_filter("over the limit", |it| it.concat().len() <= LIMIT),
        has_trailers: bool,
    ) {
        let mut exchange = full_duplex(&pool(1));
        let ends = |index| !has_trailers && index == chunks.len() - 1;
        let mut script = vec![headers(&[], false)];
        script.extend(chunks.iter().enumerate().map(|(index, it)| body(&it[..], ends(index))));
        script.extend(has_trailers.then(trailers));
        script.push(response_headers());
        script.extend(chunks.iter().enumerate().map(|(index, it)| response_body(&it[..], ends(index))));
        let all: Vec<_> = script.into_iter().flat_map(|it| replies(&mut exchange, it)).collect();

        prop_assert_eq!(&all[0].part, "headers");
        for part in ["body", "response-body"] {
            let (pieces, flags): (Vec<_>, Vec<_>) = all.iter().filter(|it| it.part == part).filter_map(|it| it.chunk.clone()).unzip();
            prop_assert!(pieces.concat() == chunks.concat());
            prop_assert_eq!(flags.iter().position(|&end| end), (!has_trailers).then(|| flags.len() - 1));
        }
    }
}
