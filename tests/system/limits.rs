//! Inputs at and past their limits, given to a podpick with a cap on memory and time.

use std::process::Command;

use podpick::sim::picker::Addresses;
use podpick::sim::process::free_address;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use crate::command_line::discovering;
use crate::support::requests::Call;
use crate::support::{CONFIG_HEADER, NO_POD, PODPICK, Picker};

/// A podpick with 512 MiB, and 30 s of CPU.
fn capped(arguments: &[&str]) -> Command {
    let mut command = Command::new("bash");
    command.args(["-c", r#"ulimit -d 524288 -t 30 && exec "$0" "$@""#, PODPICK]).args(arguments);
    command
}

/// All the output of one that has to end by itself.
fn verdict(arguments: &[&str]) -> String {
    let output = capped(arguments).output().unwrap();
    assert!(matches!(output.status.code(), Some(0 | 1)), "{output:?}");
    String::from_utf8([output.stderr, output.stdout].concat()).unwrap()
}

#[track_caller]
fn assert_verdict(endpoints: &str, expected: &str) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, endpoints).unwrap();
    let verdict = verdict(&["check", "--config-text", &discovering(file.path())]);
    assert!(verdict.contains(expected), "{verdict}");
}

#[test]
fn a_file_s_size_and_nesting_are_limited_exactly() {
    let padded = |size: usize| format!("endpoints: []{}", " ".repeat(size - "endpoints: []".len()));
    assert_verdict(&padded(1 << 20), "ok, endpoints: 0");
    assert_verdict(&padded((1 << 20) + 1), "over the limit of 1 MiB");
    let nested = |depth: usize| {
        format!("endpoints: []\na: {}{}", "[".repeat(depth - 1), "]".repeat(depth - 1))
    };
    assert_verdict(&nested(64), "ok, endpoints: 0");
    assert_verdict(&nested(65), "nested more than 64 levels deep");
}

#[test]
fn aliases_cannot_multiply_a_file_without_end() {
    let text = |copies| {
        format!("endpoints: []\na: &a {}\nb: [{}]", "x".repeat(1 << 19), "*a,".repeat(copies))
    };
    assert_verdict(&text(30), "ok, endpoints: 0");
    assert_verdict(&text(31), "too large with its anchors and aliases written out");
    let values = format!("endpoints: []\na: &a [{}]\nb: [{}]", "1,".repeat(998), "*a,".repeat(999));
    assert_verdict(&values, "too large with its anchors and aliases written out");
}

#[test]
fn a_huge_config_or_certificate_is_refused_unread() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("tls.crt");
    std::fs::File::create(&file).unwrap().set_len(1 << 30).unwrap();
    let ports = Addresses::free().unwrap().flags();
    for flag in [
        format!("--config-file={}", file.display()),
        format!("--cert-path={}", folder.path().display()),
    ] {
        let flags: Vec<_> = ports.iter().chain([&*NO_POD, &flag]).map(String::as_str).collect();
        let verdict = verdict(&flags);
        assert!(verdict.contains("over the limit of 1 MiB"), "{verdict}");
    }
}

/// A gRPC stream of one message, in protobuf's fields of these numbers, the innermost first.
fn stream_of(content: Vec<u8>, fields: &[u32]) -> Call {
    let message = fields.iter().fold(content, |inner, &field| {
        let mut outer = Vec::new();
        prost::encoding::bytes::encode(field, &inner, &mut outer);
        outer
    });
    let frame = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
    let call = Call::new("POST", "/envoy.service.ext_proc.v3.ExternalProcessor/Process", frame);
    Call { http2: true, ..call.header("content-type", "application/grpc") }
}

#[tokio::test]
async fn millions_of_empty_headers_are_refused_undecoded() {
    let picker = Picker::run(&mut capped(&[&NO_POD]), Addresses::free().unwrap()).await;
    let answer = stream_of([0x0a, 0].repeat(10_000_000), &[1, 2]).send(picker.at.grpc).await;
    assert!(String::from_utf8_lossy(&answer.body).contains("too many or too large headers"));
}

#[tokio::test]
async fn listings_stop_at_200() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let (port, models) = (free_address().unwrap().port(), Vec::from_iter(0..201));
    std::fs::write(
        &file,
        format!("endpoints: [{{address: 127.0.0.1, port: {port}, models: {models:?}}}]"),
    )
    .unwrap();
    let picker = Picker::run(
        &mut capped(&["--config-text", &discovering(file.path())]),
        Addresses::free().unwrap(),
    )
    .await;
    for _ in 0..201 {
        stream_of([0x0a, 0].repeat(1001), &[1, 2]).send(picker.at.grpc).await;
    }
    for (path, key) in
        [("/api/decisions?count=201&failed=true", "decisions"), ("/api/status", "models")]
    {
        let listing = Call::get(path).send(picker.at.admin).await.json();
        assert_eq!(listing[key].as_array().unwrap().len(), 200, "{key}");
    }
}

#[tokio::test]
async fn a_publisher_past_the_limit_is_turned_away() {
    let address = free_address().unwrap();
    let events = format!("{{kvEventsConfig: {{zmqEndpoint: 'tcp://{address}'}}}}");
    let config = format!(
        "{CONFIG_HEADER}plugins: [{{type: precise-prefix-cache-producer, parameters: {events}}}, {{type: prefix-cache-scorer}}]"
    );
    let picker =
        Picker::run(&mut capped(&[&NO_POD, "--config-text", &config]), Addresses::free().unwrap())
            .await;
    crate::support::eventually(1, async || picker.counts().await.len()).await;
    let mut sockets = Vec::new();
    for count in 1..=67 {
        let mut socket = TcpStream::connect(address).await.unwrap();
        assert_eq!(socket.read_u8().await.is_ok(), count <= 64 + 2, "{count}");
        sockets.push(socket);
    }
}
