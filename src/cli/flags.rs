//! The flags for serving. Names and ports are llm-d's wherever it has them.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use bytesize::ByteSize;
use clap::Args;
use http::uri::Authority;

use super::logging::LogFlags;
use super::pool_flags::PoolFlags;
use super::tls_flags::TlsFlags;
use crate::extproc::{BodyMode, Modes, Settings};
use crate::scrape::Timing;
use crate::values::Period;
use crate::yaml::{Diagnostic, Source};

pub(super) const ADMIN_ADDRESS: &str = "127.0.0.1:9091";

#[derive(Args)]
pub(crate) struct ConfigFlags {
    /// An EndpointPickerConfig, as YAML or JSON. Without one, the lowest expected latency wins
    #[arg(long, value_name = "FILE", conflicts_with = "config_text")]
    pub(crate) config_file: Option<PathBuf>,

    /// The same, given inline
    #[arg(long, value_name = "YAML", allow_hyphen_values = true)]
    config_text: Option<String>,
}

impl ConfigFlags {
    pub(crate) fn source(&self) -> Result<Option<Source>, Diagnostic> {
        let inline = self.config_text.as_deref().map(|text| Ok(Source::new("--config-text", text)));
        self.config_file.as_deref().map(Source::read).or(inline).transpose()
    }
}

#[derive(Args)]
pub(crate) struct ServeFlags {
    #[command(flatten)]
    pub(crate) config: ConfigFlags,

    /// In Kubernetes, scrapers of /metrics need a token that may get it [default: true]
    #[arg(long)]
    pub(crate) metrics_endpoint_auth: Option<bool>,

    /// The address for the ext_proc, health and metrics ports; `::` takes IPv6 too
    #[arg(long, value_name = "IP", default_value = "0.0.0.0")]
    pub(crate) bind_address: IpAddr,

    /// The port for Envoy's ext_proc streams
    #[arg(long, value_name = "PORT", default_value_t = 9002)]
    pub(crate) grpc_port: u16,

    /// The port for gRPC health checks
    #[arg(long, value_name = "PORT", default_value_t = 9003)]
    pub(crate) grpc_health_port: u16,

    /// The port for Prometheus's /metrics
    #[arg(long, value_name = "PORT", default_value_t = 9090)]
    pub(crate) metrics_port: u16,

    /// Where the read-only admin API and the live page listen
    #[arg(long, value_name = "IP:PORT", default_value = ADMIN_ADDRESS)]
    pub(crate) admin_address: SocketAddr,

    /// A name that the admin server answers to, besides localhost and IP addresses; repeat for more
    #[arg(long, value_name = "NAME", value_parser = parse_host)]
    pub(crate) admin_host: Vec<String>,

    /// Keep no decision records, so that the benchmark can tell what they cost
    #[arg(skip)]
    pub(crate) bench_without_records: bool,

    /// Export spans if OTEL_EXPORTER_OTLP_ENDPOINT or OTEL_TRACES_EXPORTER=otlp is set [default: true]
    #[arg(long)]
    pub(crate) tracing: Option<bool>,

    /// Larger request bodies are refused with 413
    #[arg(long, value_name = "SIZE", default_value = "64MiB", value_parser = parse_body_size)]
    pub(crate) max_body_size: usize,

    /// The most bytes of requests to hold at once; past it, new ones get 503
    /// [default: 1GiB, or twice --max-body-size if that is more]
    #[arg(long, value_name = "SIZE", value_parser = parse_body_size)]
    memory_budget: Option<usize>,

    /// How request bodies come from an Envoy that sends no protocol_config
    #[arg(long, value_name = "MODE", default_value = "full-duplex")]
    pub(crate) request_body_mode: BodyMode,

    /// How response bodies come from an Envoy that sends no protocol_config
    #[arg(long, value_name = "MODE", default_value = "full-duplex")]
    pub(crate) response_body_mode: BodyMode,

    /// The time between scrapes of a busy pod's metrics, 50ms at least
    #[arg(long, value_name = "TIME", default_value = "50ms")]
    pub(crate) refresh_metrics_interval: Period,

    /// How long a pod's last metrics stand while its scrapes fail
    #[arg(long, value_name = "TIME", default_value = "2s")]
    pub(crate) metrics_staleness_threshold: Period,

    /// Ignore the gateway's hint of which endpoints are allowed
    #[arg(long)]
    pub(crate) disable_endpoint_subset_filter: Option<bool>,

    /// Give Envoy each candidate's total score, as dynamic metadata
    #[arg(long)]
    pub(crate) emit_endpoint_scores: Option<bool>,

    /// In lean mode, read one response in this many for token and first-token metrics; 0 for none
    #[arg(long, value_name = "N", default_value_t = 50)]
    sample_one_in: u32,

    /// How long to go on taking requests after a stop signal has turned readiness off
    /// [default: 30s in Kubernetes, else 0s]
    #[arg(long, value_name = "TIME")]
    pub(crate) drain_timeout: Option<Period>,

    #[command(flatten)]
    pub(crate) pool: PoolFlags,

    #[command(flatten)]
    pub(crate) tls: TlsFlags,

    #[command(flatten)]
    pub(crate) log: LogFlags,
}

impl ServeFlags {
    pub(crate) fn settings(&self) -> anyhow::Result<Settings> {
        let least = self.max_body_size.saturating_mul(2);
        let memory_budget = self.memory_budget.unwrap_or(least.max(1 << 30));
        anyhow::ensure!(
            memory_budget >= least,
            "--memory-budget must be at least twice --max-body-size, which makes {}",
            ByteSize(least as u64)
        );
        Ok(Settings {
            memory_budget,
            assumed_modes: Modes {
                request: self.request_body_mode,
                response: self.response_body_mode,
            },
            max_body_bytes: self.max_body_size,
            honours_subset: self.disable_endpoint_subset_filter != Some(true),
            sample_one_in: self.sample_one_in,
            emits_scores: self.emit_endpoint_scores == Some(true),
        })
    }

    pub(crate) fn timing(&self) -> Timing {
        Timing {
            interval: self.refresh_metrics_interval.0,
            staleness: self.metrics_staleness_threshold.0,
        }
    }
}

fn parse_host(text: &str) -> Result<String, &'static str> {
    let is_bare = text.parse::<Authority>().is_ok_and(|it| it.host() == text);
    is_bare.then(|| text.to_owned()).ok_or("expected a host name, without a scheme or a port")
}

fn parse_body_size(text: &str) -> Result<usize, &'static str> {
    let bytes = text.parse::<ByteSize>().ok().and_then(|size| usize::try_from(size.as_u64()).ok());
    bytes.filter(|&bytes| bytes > 0).ok_or("expected a size above 0, such as 64MiB, 10MB or 4096")
}
