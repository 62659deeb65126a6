//! Sends spans over OTLP, if the standard `OTEL_*` variables ask for that.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, bail};
use opentelemetry::Key;
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::WithTonicConfig;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{Sampler, SdkTracer, SdkTracerProvider, SpanData, SpanExporter};
use tonic::transport::ClientTlsConfig;

/// llm-d's share of the requests that come with no trace.
const DEFAULT_RATIO: f64 = 0.1;
const LAST_EXPORT_TIME: Duration = Duration::from_secs(3);

pub(crate) struct Export(SdkTracerProvider);

/// By OpenTelemetry's rules, an empty variable is unset and a choice has no case.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|it| it.trim().to_lowercase()).filter(|it| !it.is_empty())
}

fn otlp_variable(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

/// What we cannot do is only a warning, as a cluster may set these variables for every pod.
fn is_wanted(flag: Option<bool>) -> bool {
    if flag == Some(false) || variable("OTEL_SDK_DISABLED").as_deref() == Some("true") {
        return false;
    }
    let obstacle = match variable("OTEL_TRACES_EXPORTER") {
        Some(names) if names == "none" => return false,
        Some(names) if !names.split(',').any(|it| it.trim() == "otlp") => {
            "OTEL_TRACES_EXPORTER is not otlp"
        }
        None if otlp_variable("ENDPOINT").is_none() => match flag {
            Some(_) => "OTEL_EXPORTER_OTLP_ENDPOINT is not set",
            None => return false,
        },
        _ if otlp_variable("PROTOCOL").is_some_and(|it| it != "grpc") => {
            "OTEL_EXPORTER_OTLP_PROTOCOL is not grpc"
        }
        _ if otlp_variable("COMPRESSION").is_some_and(|it| it != "none") => {
            "OTEL_EXPORTER_OTLP_COMPRESSION is not none"
        }
        _ => return true,
    };
    tracing::warn!("no spans are exported, as {obstacle}");
    false
}

/// The SDK has other defaults than llm-d, and on a mistake it silently samples everything.
fn sampler() -> anyhow::Result<Sampler> {
    let name = variable("OTEL_TRACES_SAMPLER").unwrap_or("parentbased_traceidratio".into());
    let under_parent = name.strip_prefix("parentbased_");
    let root = match under_parent.unwrap_or(&name) {
        "always_on" => Sampler::AlwaysOn,
        "always_off" => Sampler::AlwaysOff,
        "traceidratio" => {
            let ratio = variable("OTEL_TRACES_SAMPLER_ARG")
                .map_or(Some(DEFAULT_RATIO), |it| it.parse().ok());
            let ratio = ratio.filter(|it| (0.0..=1.0).contains(it));
            Sampler::TraceIdRatioBased(
                ratio.context("OTEL_TRACES_SAMPLER_ARG must be a number from 0 to 1")?,
            )
        }
        _ => bail!(
            "OTEL_TRACES_SAMPLER must be always_on, always_off or traceidratio, with or without parentbased_"
        ),
    };
    Ok(if under_parent.is_some() { Sampler::ParentBased(root.into()) } else { root })
}

fn resource() -> Resource {
    let name = Resource::builder().build().get(&Key::new("service.name"));
    match name.is_some_and(|it| !it.as_str().starts_with("unknown_service")) {
        true => Resource::builder().build(),
        false => Resource::builder().with_service_name("podpick").build(),
    }
}

impl Export {
    /// `flag` is `--tracing`. The connection runs on the current runtime.
    pub(crate) fn start(flag: Option<bool>) -> anyhow::Result<Option<Self>> {
        if !is_wanted(flag) {
            return Ok(None);
        }
        let (mut builder, sampler) =
            (opentelemetry_otlp::SpanExporter::builder().with_tonic(), sampler()?);
        // Left to itself, the exporter trusts no certificate.
        if otlp_variable("ENDPOINT").is_some_and(|it| !it.starts_with("http://")) {
            builder = builder.with_tls_config(ClientTlsConfig::new().with_enabled_roots());
        }
        let exporter =
            Logged(builder.build().context("cannot export spans")?, AtomicBool::new(false));
        let provider = SdkTracerProvider::builder().with_sampler(sampler).with_resource(resource());
        Ok(Some(Self(provider.with_batch_exporter(exporter).build())))
    }

    pub(crate) fn tracer(&self) -> SdkTracer {
        self.0.tracer("podpick")
    }

    /// Sends the spans that are left. The wait is on another thread, as this one has the connection.
    pub(crate) async fn finish(self) {
        let sent =
            tokio::task::spawn_blocking(move || self.0.shutdown_with_timeout(LAST_EXPORT_TIME));
        if let Ok(Err(error)) = sent.await {
            tracing::warn!(%error, "the last spans were not exported");
        }
    }
}

/// Logs when exports begin to fail and when they recover. It holds whether they are failing.
#[derive(Debug)]
struct Logged(opentelemetry_otlp::SpanExporter, AtomicBool);

impl SpanExporter for Logged {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let result = self.0.export(batch).await;
        match (&result, self.1.swap(result.is_err(), Relaxed)) {
            (Err(error), false) => tracing::warn!(%error, "spans are being dropped"),
            (Ok(()), true) => tracing::info!("spans are being exported again"),
            _ => {}
        }
        result
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.0.set_resource(resource);
    }
}
