//! Fuzzes an exchange with any of Envoy's messages, in any order.

use envoy_types::pb::google::protobuf::value::Kind;

use super::*;
use crate::extproc::{SUBSET, SUBSET_NAMESPACE};
use crate::fuzz::{SEPARATOR, Target};

pub(crate) const EXCHANGE: Target = Target { run: exchange, seeds };

fn seeds() -> Vec<Vec<u8>> {
    use BodySendMode::{Buffered, FullDuplexStreamed, Streamed};
    let prompt = r#"{"model":"m\n","prompt":"a","stream":true,"max_tokens":9}"#;
    let head = [
        (":method", "POST"),
        (":path", "/v1/models"),
        ("content-length", &prompt.len().to_string()),
        ("content-encoding", "identity"),
        ("x-llm-d-slo-ttft-ms", "1e9"),
        ("prefer", "if-availablE"),
        (DESTINATION, "a"),
        (REWRITE_HEADERS[0], "other"),
    ];
    let script = |(request, response)| {
        let subset = Kind::StringValue("127.0.0.1:1,127.0.0.1".into());
        let messages = [
            with_modes(
                with_metadata(headers(&head, false), SUBSET_NAMESPACE, SUBSET, subset),
                request,
                response,
            ),
            body(prompt, false),
            body("", true),
            trailers(),
            served_by(2),
            response_body(r#"{"usage":{"prompt_tokens":1,"completion_tokens":2}}"#, true),
            response_trailers(),
        ];
        messages.map(|it| it.encode_to_vec()).join(SEPARATOR)
    };
    [(Buffered, BodySendMode::None), (Streamed, Streamed), (FullDuplexStreamed, FullDuplexStreamed)]
        .map(script)
        .into()
}

fn exchange(input: &[u8]) {
    thread_local!(static ROUTER: Arc<Router> = lean(&pool(2)).router.clone());
    let router = ROUTER.with(Arc::clone);
    let inflight = || counts(&router.routing().scheduler.pool).iter().sum::<u32>();
    let mut exchange = Exchange::new(router.clone(), Instant::now());
    let (mut picks, mut is_answered) = (0, false);
    for message in crate::fuzz::messages(input) {
        exchange.expect(message.len()).unwrap();
        if exchange.decode(Bytes::copy_from_slice(message), Instant::now()).is_err() {
            break;
        }
        assert!(exchange.poll_route(&mut Context::from_waker(std::task::Waker::noop())).is_ready());
        for reply in std::iter::from_fn(|| exchange.next_reply()).map(seen) {
            assert!(!is_answered, "a reply after the client was answered");
            is_answered = reply.part.parse::<u16>().is_ok();
            picks += reply.changes.iter().filter(|it| it.starts_with("metadata=")).count();
            // Envoy fails a request whose new header it cannot take.
            assert!(!reply.changes.concat().contains(['\0', '\r', '\n']), "{reply:?}");
        }
        assert!(picks <= 1 && inflight() <= 1);
    }
    drop(exchange);
    assert_eq!((inflight(), router.budget.used()), (0, 0));
}
