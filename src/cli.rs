//! The `podpick` command.

mod admin_client;
mod check;
mod compatibility;
mod explain;
mod flags;
mod logging;
mod pool_flags;
mod status;
mod terminal;
mod tls_flags;

use std::io::Write;
use std::process::ExitCode;

use clap::{Arg, ArgAction, CommandFactory, FromArgMatches, Parser, Subcommand};
use clap_complete::Shell;
pub(crate) use flags::ServeFlags;
pub(crate) use pool_flags::PoolFlags;

use crate::app;
use crate::config::generate;
use crate::plugins::PluginType;

const BASELINE: &str = "bench-without-records";

const EXAMPLES: &str = "\
Examples:
  podpick --endpoint 10.0.0.1:8000 --endpoint 10.0.0.2:8000
  podpick --config-file config/least-loaded.yaml
  podpick --pool-name vllm --pool-namespace models
  podpick check config/least-loaded.yaml
  podpick status";

const SCHEMA_EXAMPLES: &str = "\
Examples:
  podpick schema > schema.json
  podpick schema --reference | less";

const COMPLETIONS_EXAMPLES: &str = "\
Examples:
  source <(podpick completions bash)
  podpick completions fish > ~/.config/fish/completions/podpick.fish";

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
    /// Show a running podpick's pods, models and findings
    Status(status::StatusFlags),
    /// Show why a request went where it did, or where one would go now
    Explain(explain::ExplainFlags),
    /// Validate a config, and the endpoints file that it names, without serving
    Check(check::CheckFlags),
    /// Print the JSON Schema of the config
    #[command(after_help = SCHEMA_EXAMPLES)]
    Schema {
        /// Print the plugins' reference instead, in Markdown
        #[arg(long)]
        reference: bool,
    },
    /// Print a script that completes podpick's commands and flags in a shell
    #[command(after_help = COMPLETIONS_EXAMPLES)]
    Completions { shell: Shell },
}

/// Runs the command line, with `plugins` as the types that a config may declare.
pub fn main(plugins: &[PluginType]) -> ExitCode {
    crate::tls::install_provider();
    // Added here, as completions would offer even a hidden flag of `Cli`.
    let baseline = Arg::new(BASELINE).long(BASELINE).action(ArgAction::SetTrue).hide(true);
    let matches = compatibility::extend(Cli::command()).arg(baseline).get_matches();
    let mut cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    cli.serve.bench_without_records = matches.get_flag(BASELINE);
    exit_code(match cli.command {
        Some(Command::Status(flags)) => status::run(flags),
        Some(Command::Explain(flags)) => explain::run(flags),
        Some(Command::Completions { shell }) => completions(shell),
        Some(Command::Check(flags)) => check::run(flags, plugins),
        Some(Command::Schema { reference: false }) => print(&generate::json_schema(plugins)),
        Some(Command::Schema { reference: true }) => print(&generate::reference(plugins)),
        None => {
            cli.serve.log.start();
            app::run(cli.serve, plugins)
        }
    })
}

fn completions(shell: Shell) -> anyhow::Result<()> {
    let (mut command, mut script) = (compatibility::with_switches(Cli::command()), Vec::new());
    clap_complete::generate(shell, &mut command, "podpick", &mut script);
    print(str::from_utf8(&script)?)
}

/// Prints a failure as one line.
pub(crate) fn exit_code(result: anyhow::Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

/// Unlike `print!`, it does not panic when the reader has left.
fn print(text: &str) -> anyhow::Result<()> {
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}
