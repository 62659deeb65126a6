//! The `podpick` command.

mod check;
mod flags;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
pub(crate) use flags::ServeFlags;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

use crate::app;
use crate::plugins::PluginType;

const EXAMPLES: &str = "\
Examples:
  podpick --endpoint 10.0.0.1:8000 --endpoint 10.0.0.2:8000
  podpick --config-file config/least-loaded.yaml
  podpick check config/least-loaded.yaml";

/// Picks the model server for each request, as an Envoy external processor
#[derive(Parser)]
#[command(name = "podpick", version, after_help = EXAMPLES, args_conflicts_with_subcommands = true, args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    serve: ServeFlags,
}

#[derive(Subcommand)]
enum Command {
    /// Validate a config, and the endpoints file that it names, without serving
    Check(check::CheckFlags),
}

/// Runs the command line, with `plugins` as the types that a config may declare.
pub fn main(plugins: &[PluginType]) -> ExitCode {
    let cli = Cli::parse();
    exit_code(match cli.command {
        Some(Command::Check(flags)) => check::run(flags, plugins),
        None => {
            start_logging();
            app::run(cli.serve, plugins)
        }
    })
}

/// Prints a failure as one line.
pub(crate) fn exit_code(result: anyhow::Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn start_logging() {
    tracing_subscriber::fmt()
        .with_env_filter(
            EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).from_env_lossy(),
        )
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false)
        // Otherwise a failed write is reported with `eprintln!`, which panics on a full disk.
        .log_internal_errors(false)
        .init();
}
