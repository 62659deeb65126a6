//! The `podpick-sim` command.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use bytesize::ByteSize;
use clap::{Args, Parser};
use http::Uri;

use super::envoy::Mode;
use super::load::Load;
use super::pod::Pod;
use super::{EngineOptions, Hardware, bench, chat_request, demo, echo, replay};
use crate::app::StopSignals;

const EXAMPLES: &str = "\
Examples:
  podpick-sim demo
  podpick-sim serve --listen 127.0.0.1:8001 --token-ms 20
  podpick-sim load --url http://127.0.0.1:8001/v1/chat/completions --requests 100";

/// Simulated model servers, and traffic to send them, for trying and measuring podpick
#[derive(Parser)]
#[command(name = "podpick-sim", version, after_help = EXAMPLES)]
enum Cli {
    /// Run simulated OpenAI-style model servers
    Serve {
        /// One pod's address; repeat for more pods
        #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:8001")]
        listen: Vec<SocketAddr>,
        #[command(flatten)]
        engine: EngineOptions,
        /// Take the times from a model of batching and caching, which the flags below describe
        #[arg(long)]
        batching: bool,
        #[command(flatten)]
        hardware: Hardware,
    },
    /// Send streaming chat requests, and print each pod's share and latency
    Load {
        #[arg(long, default_value = "http://127.0.0.1:8080/v1/chat/completions")]
        url: Uri,
        #[arg(long, value_name = "NAME", default_value = "sim")]
        model: String,
        /// How many to send
        #[arg(long, value_name = "N", default_value = "200")]
        requests: NonZeroUsize,
        /// How many at once
        #[arg(long, value_name = "N", default_value = "16")]
        concurrency: NonZeroUsize,
        /// The size of each request's body
        #[arg(long, value_name = "SIZE", default_value = "1KB")]
        prompt_size: ByteSize,
        /// The tokens to ask for
        #[arg(long, value_name = "N", default_value_t = 20)]
        max_tokens: u32,
    },
    /// Compare podpick with round robin on unequal pods
    Demo {
        #[command(flatten)]
        envoy: EnvoyFlag,
        /// Which Envoy config to run
        #[arg(long, default_value = "lean")]
        mode: Mode,
    },
    /// Run pods, podpick and Envoy on the ports of the shipped configs until stopped
    Run {
        #[command(flatten)]
        envoy: EnvoyFlag,
        /// Which Envoy config to run
        #[arg(long, default_value = "lean")]
        mode: Mode,
        /// podpick's config
        #[arg(long, value_name = "FILE", default_value = "config/demo.yaml")]
        config_file: PathBuf,
    },
    /// Compare configs and other routers on a trace, with modelled engines in virtual time
    Replay(Box<replay::ReplayFlags>),
    /// Measure podpick's CPU, latency and memory beside an echo server's
    Bench {
        #[command(flatten)]
        envoy: EnvoyFlag,
        #[command(flatten)]
        flags: bench::BenchFlags,
    },
    /// Run the echo-only ext_proc server that is the benchmark's floor
    Echo {
        #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:9002")]
        listen: SocketAddr,
        /// A pod to name in turn; repeat for more
        #[arg(long, value_name = "IP:PORT", required = true)]
        endpoint: Vec<SocketAddr>,
    },
}

#[derive(Args)]
struct EnvoyFlag {
    /// The Envoy program
    #[arg(long = "envoy", value_name = "FILE", env = "ENVOY", default_value = "envoy")]
    binary: PathBuf,
}

pub fn main() -> ExitCode {
    crate::cli::exit_code(run_until_stopped(Cli::parse()))
}

/// A signal drops the command, and with it every process that it started.
#[tokio::main]
async fn run_until_stopped(cli: Cli) -> anyhow::Result<()> {
    crate::app::allow_many_files()?;
    let mut stop = StopSignals::new()?;
    tokio::select! {
        result = run(cli) => result,
        () = stop.next() => Ok(()),
    }
}

async fn run(cli: Cli) -> anyhow::Result<()> {
    match cli {
        Cli::Replay(flags) => replay::run(*flags).await,
        Cli::Serve { listen, engine, batching, hardware } => {
            let engine = EngineOptions { batching: batching.then_some(hardware), ..engine };
            let mut pods = Vec::new();
            for address in listen {
                let pod = Pod::start(&address.to_string(), address, engine.clone()).await?;
                println!("a simulated pod is at http://{}", pod.address);
                pods.push(pod);
            }
            std::future::pending().await
        }
        Cli::Load { url, model, requests, concurrency, prompt_size, max_tokens } => {
            let body = chat_request(&model, prompt_size.as_u64().try_into()?, max_tokens);
            let outcome = Load {
                body,
                requests: requests.get(),
                concurrency: concurrency.get(),
                header: None,
            }
            .run(&url)
            .await?;
            println!("{:.0} requests a second\n{}", outcome.rate(), outcome.table());
            Ok(())
        }
        Cli::Demo { envoy, mode } => demo::compare(&envoy.binary, mode).await,
        Cli::Run { envoy, mode, config_file } => {
            demo::stay_up(&envoy.binary, mode, config_file).await
        }
        Cli::Bench { envoy, flags } => bench::run(&envoy.binary, flags).await,
        Cli::Echo { listen, endpoint } => {
            echo::serve(listen, endpoint.iter().map(ToString::to_string).collect()).await
        }
    }
}
