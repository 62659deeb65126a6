//! Health, draining and crashes.

mod logs;

use std::net::SocketAddr;

use podpick::sim::envoy::Mode;
use podpick::sim::picker::endpoint_flags;
use podpick::sim::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tonic::transport::Endpoint;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus::{self, NotServing, Serving};
use tonic_health::pb::health_client::HealthClient;

use crate::support::requests::Call;
use crate::support::{NO_POD, PATIENCE, Picker, Setup, Stack, eventually};

in_both_modes!(sigterm_turns_readiness_off_and_lets_streams_finish);

const READINESS: [&str; 4] =
    ["", "readiness", "inference-extension", "envoy.service.ext_proc.v3.ExternalProcessor"];

async fn health(address: SocketAddr, service: &str) -> ServingStatus {
    let channel = Endpoint::try_from(format!("http://{address}")).unwrap().connect().await.unwrap();
    let request = HealthCheckRequest { service: service.into() };
    HealthClient::new(channel).check(request).await.unwrap().into_inner().status()
}

async fn sigterm_turns_readiness_off_and_lets_streams_finish(mode: Mode) {
    let mut stack = Stack::start(mode).await;
    let at = stack.picker.at;
    for service in READINESS {
        assert_eq!(
            [health(at.health, service).await, health(at.grpc, service).await],
            [Serving; 2]
        );
    }
    let waiting = stack.hold(4, Call::chat("small").held_at("headers")).await;
    let streaming = stack.hold(4, Call::chat("small").held_at("body")).await;

    stack.picker.process.signal(Signal::SIGTERM).unwrap();
    for service in READINESS {
        eventually(NotServing, async || health(at.health, service).await).await;
    }
    assert_eq!(health(at.health, "liveness").await, Serving);
    eventually(true, async || TcpStream::connect(at.grpc).await.is_err()).await;
    // Longer than the picker waits when no stream is open.
    tokio::time::sleep(std::time::Duration::from_millis(1500)).await;
    assert_eq!(stack.picker.counts().await, [2; 4]);

    stack.finish(waiting).await;
    stack.finish(streaming).await;
    assert_eq!(stack.picker.exit_code().await, Some(0));
}

#[tokio::test]
async fn sigterm_sends_goaway_and_a_silent_connection_does_not_hold_the_exit() {
    const GOAWAY: u8 = 7;
    let mut picker = Picker::start(&[&NO_POD]).await;
    let mut socket = TcpStream::connect(picker.at.grpc).await.unwrap();
    socket.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0").await.unwrap();
    let _silent = TcpStream::connect(picker.at.grpc).await.unwrap();
    let mut next_frame_type = async || {
        let mut header = [0; 9];
        socket.read_exact(&mut header).await.unwrap();
        let length = u32::from_be_bytes([0, header[0], header[1], header[2]]);
        socket.read_exact(&mut vec![0; length as usize]).await.unwrap();
        header[3]
    };
    next_frame_type().await;

    picker.process.signal(Signal::SIGTERM).unwrap();
    tokio::time::timeout(PATIENCE, async { while next_frame_type().await != GOAWAY {} })
        .await
        .unwrap();
    assert_eq!(picker.exit_code().await, Some(0));
}

#[tokio::test]
async fn requests_are_still_taken_for_the_drain_timeout() {
    let mut stack =
        Setup { flags: &["--drain-timeout=3s"], ..Setup::new(Mode::FullDuplex) }.start().await;
    stack.picker.assert_idle().await;
    stack.picker.process.signal(Signal::SIGTERM).unwrap();
    eventually(NotServing, async || health(stack.picker.at.health, "any other name").await).await;
    stack.assert_healthy().await;
    assert_eq!(stack.picker.exit_code().await, Some(0));
}

#[tokio::test]
async fn a_second_signal_ends_the_drain() {
    let mut stack = Stack::start(Mode::Lean).await;
    let _running = stack.hold(2, Call::chat("small").held_at("body")).await;
    stack.picker.process.signal(Signal::SIGTERM).unwrap();
    eventually(NotServing, async || health(stack.picker.at.health, "").await).await;
    stack.picker.process.signal(Signal::SIGTERM).unwrap();
    assert_eq!(stack.picker.exit_code().await, Some(1));
    assert!(stack.picker.process.log().contains("stopped with 2 streams open"));
}

#[tokio::test]
async fn in_lean_mode_killing_the_picker_cuts_no_response() {
    let mut stack = Stack::start(Mode::Lean).await;
    let waiting = stack.hold(20, Call::chat("small").held_at("headers")).await;
    let streaming = stack.hold(20, Call::chat("small").held_at("body")).await;
    stack.picker.kill().await;

    stack.send(Call::chat("small")).await.assert_whole_stream(3);
    stack.finish(waiting).await;
    stack.finish(streaming).await;

    let flags = endpoint_flags(&[stack.pods[3].address]);
    stack.picker = Picker::start_at(stack.picker.at, &[&flags[0]]).await;
    stack.assert_healthy().await;
}
