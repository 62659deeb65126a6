//! Spans, as an OTLP receiver gets them.

use std::net::SocketAddr;
use std::process::Command;
use std::sync::Arc;

use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{
    TraceService, TraceServiceServer,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, Span};
use parking_lot::Mutex;
use podpick::sim::envoy::Mode;
use podpick::sim::process::{Process, Signal, free_address, loopback};
use tempfile::NamedTempFile;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Identity, Server, ServerTlsConfig};
use tonic::{Request, Response, Status};

use crate::explain::{SECRET, call_with_secrets};
use crate::support::requests::{CHAT, Call};
use crate::support::{NO_POD, PODPICK, Setup, Stack, eventually};

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const CALLER: &str = "00f067aa0ba902b7";

#[derive(Clone, Default)]
struct Receiver(Arc<Mutex<Vec<ResourceSpans>>>);

#[tonic::async_trait]
impl TraceService for Receiver {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        self.0.lock().extend(request.into_inner().resource_spans);
        Ok(Response::new(Default::default()))
    }
}

impl Receiver {
    fn start(mut server: Server) -> (Self, SocketAddr) {
        let (receiver, incoming) = (Self::default(), TcpIncoming::bind(loopback(0)).unwrap());
        let address = incoming.local_addr().unwrap();
        tokio::spawn(
            server
                .add_service(TraceServiceServer::new(receiver.clone()))
                .serve_with_incoming(incoming),
        );
        (receiver, address)
    }

    fn spans(&self) -> Vec<Span> {
        self.0
            .lock()
            .iter()
            .flat_map(|it| &it.scope_spans)
            .flat_map(|it| it.spans.clone())
            .collect()
    }

    fn service(&self) -> String {
        attribute(&self.0.lock()[0].resource.as_ref().unwrap().attributes, "service.name")
    }
}

fn attribute(attributes: &[KeyValue], key: &str) -> String {
    match attributes.iter().find(|it| it.key == key).and_then(|it| it.value.clone()?.value) {
        Some(Value::StringValue(text)) => text,
        Some(Value::IntValue(number)) => number.to_string(),
        other => panic!("{key} is {other:?}"),
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn parent(flags: &str) -> String {
    format!("00-{TRACE}-{CALLER}-{flags}")
}

/// Replaces the picker with one that has only these variables.
async fn restart(stack: &mut Stack, variables: &[(&str, &str)], flags: &[&str]) {
    stop(stack).await;
    let (mut command, at) = (Command::new(PODPICK), stack.picker.at);
    command
        .env_clear()
        .envs(variables.iter().copied())
        .args(at.flags())
        .args(flags)
        .arg("--config-file")
        .arg(&stack.config);
    stack.picker.process = Process::start(&mut command, at.admin).await.unwrap();
    stack.picker.report().await;
}

/// Stopping sends every span that is left.
async fn stop(stack: &mut Stack) {
    let process = &mut stack.picker.process;
    if process.exit_status().unwrap().is_none() {
        process.signal(Signal::SIGTERM).unwrap();
    }
    eventually(Some(0), async || process.exit_status().unwrap().and_then(|it| it.code())).await;
}

async fn stack() -> Stack {
    let stack = Setup { pods: 2, ..Setup::new(Mode::FullDuplex) }.start().await;
    stack.picker.report().await;
    stack
}

#[tokio::test]
async fn each_request_is_a_span_between_its_callers_and_its_pods() {
    let ((receiver, address), mut stack) = (Receiver::start(Server::builder()), stack().await);
    let variables = [
        (ENDPOINT, &*format!("http://{address}")),
        ("OTEL_TRACES_SAMPLER_ARG", "1"),
        ("OTEL_BSP_SCHEDULE_DELAY", "50"),
    ];
    restart(&mut stack, &variables, &["--max-body-size=2000"]).await;
    let id = |call: Call, id| call.header("x-request-id", id);
    let answer =
        stack.send(id(call_with_secrets(), "1").header("traceparent", parent("01")).echoed()).await;
    stack
        .send(
            id(Call::chat("small"), "2").header("traceparent", "junk").header("x-sim-status", 502),
        )
        .await;
    stack.send(id(Call::new("POST", CHAT, " ".repeat(3000)), "3")).await;
    let unsampled =
        stack.send(id(Call::chat("small"), "4").header("traceparent", parent("00")).echoed()).await;
    eventually(3, async || receiver.spans().len()).await;
    stop(&mut stack).await;

    let mut spans = receiver.spans();
    spans.sort_by_key(|it| attribute(&it.attributes, "podpick.request_id"));
    let [joined, failed, refused] = &spans[..] else { panic!("{spans:?}") };
    assert_eq!([hex(&joined.trace_id), hex(&joined.parent_span_id)], [TRACE, CALLER]);
    assert_eq!(answer.pod_saw("traceparent"), [format!("00-{TRACE}-{}-01", hex(&joined.span_id))]);
    assert_eq!(unsampled.pod_saw("traceparent"), [parent("00")]);
    let keys =
        ["url.path", "gen_ai.request.model", "http.response.status_code", "podpick.endpoint.name"];
    assert_eq!(
        keys.map(|it| attribute(&joined.attributes, it)),
        [CHAT, "small", "200", answer.pod()]
    );
    assert_ne!(attribute(&joined.attributes, "podpick.runner_up"), answer.pod());
    assert!(joined.start_time_unix_nano < joined.end_time_unix_nano);
    assert!(failed.parent_span_id.is_empty());
    assert_eq!(failed.status.as_ref().unwrap().code(), StatusCode::Error);
    assert_eq!(attribute(&refused.attributes, "podpick.refusal"), "request_too_large");
    assert_eq!(receiver.service(), "podpick");
    assert!(!format!("{:?}", receiver.0.lock()).contains(SECRET));
}

#[tokio::test]
async fn nothing_is_exported_or_changed_unless_that_is_asked_for() {
    let ((receiver, address), mut stack) = (Receiver::start(Server::builder()), stack().await);
    let endpoint = (ENDPOINT, &*format!("http://{address}"));
    for (variables, flag, warning) in [
        (&[][..], "--v=1", None),
        (&[], "--tracing", Some("OTEL_EXPORTER_OTLP_ENDPOINT is not set")),
        (&[endpoint], "--tracing=false", None),
        (&[endpoint, ("OTEL_SDK_DISABLED", "TRUE")], "--tracing", None),
        (&[endpoint, ("OTEL_TRACES_EXPORTER", "none")], "--tracing", None),
        (&[endpoint, ("OTEL_TRACES_EXPORTER", "console")], "--tracing", Some("is not otlp")),
        (
            &[endpoint, ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf")],
            "--tracing",
            Some("is not grpc"),
        ),
        (&[endpoint, ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")], "--tracing", Some("is not none")),
    ] {
        restart(&mut stack, variables, &[flag]).await;
        let answer =
            stack.send(Call::chat("small").header("traceparent", parent("01")).echoed()).await;
        assert_eq!(answer.pod_saw("traceparent"), [parent("01")]);
        let log = stack.picker.process.log();
        assert!(warning.map_or(!log.contains("spans"), |it| log.contains(it)), "{log}");
    }
    stop(&mut stack).await;
    assert_eq!(receiver.spans(), []);
}

#[tokio::test]
async fn llm_ds_settings_export_a_tenth_over_tls_and_the_last_at_exit() {
    podpick::tls::install_provider();
    let key = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let roots = NamedTempFile::new().unwrap();
    std::fs::write(&roots, key.cert.pem()).unwrap();
    let tls = ServerTlsConfig::new()
        .identity(Identity::from_pem(key.cert.pem(), key.signing_key.serialize_pem()));
    let ((receiver, address), mut stack) =
        (Receiver::start(Server::builder().tls_config(tls).unwrap()), stack().await);
    let variables = [
        (ENDPOINT, &*format!("https://{address}")),
        ("SSL_CERT_FILE", roots.path().to_str().unwrap()),
        ("OTEL_TRACES_EXPORTER", "otlp"),
        ("OTEL_SERVICE_NAME", "epp"),
        ("OTEL_BSP_SCHEDULE_DELAY", "600000"),
    ];
    restart(&mut stack, &variables, &["--tracing=true"]).await;
    for _ in 0..10 {
        Call::chat("small").spawn(30, stack.gateway).join_all().await;
    }
    assert_eq!(receiver.spans(), []);
    stop(&mut stack).await;
    assert!((5..70).contains(&receiver.spans().len()), "{}", stack.picker.process.log());
    assert_eq!(receiver.service(), "epp");
}

#[tokio::test]
async fn an_insecure_endpoint_needs_no_scheme() {
    let ((receiver, address), mut stack) = (Receiver::start(Server::builder()), stack().await);
    let variables = [
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", &*address.to_string()),
        ("OTEL_EXPORTER_OTLP_INSECURE", "true"),
        ("OTEL_RESOURCE_ATTRIBUTES", "service.name=chat-pool"),
    ];
    restart(&mut stack, &variables, &[]).await;
    stack.send(Call::chat("small").header("traceparent", parent("01"))).await;
    stop(&mut stack).await;
    assert_eq!(receiver.spans().len(), 1, "{}", stack.picker.process.log());
    assert_eq!(receiver.service(), "chat-pool");
}

#[tokio::test]
async fn a_receiver_that_is_down_costs_one_log_line_and_no_request() {
    let mut stack = stack().await;
    let variables = [
        (ENDPOINT, &*format!("http://{}", free_address().unwrap())),
        ("OTEL_TRACES_SAMPLER", "always_on"),
        ("OTEL_BSP_SCHEDULE_DELAY", "10"),
    ];
    restart(&mut stack, &variables, &[]).await;
    let warnings =
        |stack: &Stack| stack.picker.process.log().matches("spans are being dropped").count();
    for _ in 0..3 {
        stack.send(Call::chat("small")).await.assert_whole_stream(3);
        eventually(1, async || warnings(&stack)).await;
    }
    stop(&mut stack).await;
    assert_eq!(warnings(&stack), 1);
}

#[test]
fn a_bad_variable_stops_start_up() {
    let endpoint = format!("http://{}", free_address().unwrap());
    for (name, value) in [
        ("OTEL_TRACES_SAMPLER", "often"),
        ("OTEL_TRACES_SAMPLER_ARG", "10%"),
        (ENDPOINT, "http://a b"),
    ] {
        let mut command = Command::new(PODPICK);
        command.args(podpick::sim::picker::Addresses::free().unwrap().flags()).arg(&*NO_POD);
        let output =
            command.env_clear().env(ENDPOINT, &endpoint).env(name, value).output().unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(
            !output.status.success() && error.starts_with("error: ") && error.contains(name),
            "{error}"
        );
    }
}
