//! Where the log goes, and in what form.

mod panics;
mod repeats;

use std::io::IsTerminal;

use clap::{Args, ValueEnum};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::prelude::*;

use self::repeats::Repeats;

#[derive(Args)]
#[command(next_help_heading = "Logging")]
pub(crate) struct LogFlags {
    /// The form of log lines
    #[arg(long = "zap-encoder", value_name = "FORM", default_value = "console")]
    form: Form,

    /// error, warn, info or debug, or a number as for -v. RUST_LOG overrules it
    #[arg(long = "zap-log-level", value_name = "LEVEL", value_parser = parse_level)]
    level: Option<LevelFilter>,

    /// From 4 up, debug lines are written
    #[arg(short = 'v', long = "v", value_name = "N", value_parser = parse_level)]
    verbosity: Option<LevelFilter>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Form {
    Console,
    Json,
}

fn parse_level(text: &str) -> Result<LevelFilter, String> {
    match (text, text.parse::<u8>()) {
        (_, Ok(0..4)) => Ok(LevelFilter::INFO),
        (_, Ok(_)) => Ok(LevelFilter::DEBUG),
        ("panic", _) => Ok(LevelFilter::ERROR),
        _ => text.parse().map_err(|_| "expected error, warn, info, debug or a number".into()),
    }
}

impl LogFlags {
    pub(super) fn start(&self) {
        let level = self.level.or(self.verbosity).unwrap_or(LevelFilter::INFO);
        // The libraries' debug lines would bury ours.
        let default =
            || EnvFilter::new(format!("{},podpick={level}", level.min(LevelFilter::INFO)));
        let log = tracing_subscriber::fmt()
            .with_env_filter(EnvFilter::try_from_default_env().unwrap_or_else(|_| default()))
            .with_writer(std::io::stderr)
            .with_ansi(std::io::stderr().is_terminal())
            .with_target(false)
            // Otherwise a failed write is reported with `eprintln!`, which panics on a full disk.
            .log_internal_errors(false);
        let repeats = Repeats::default();
        match self.form {
            Form::Console => log.finish().with(repeats.clone()).init(),
            Form::Json => log.json().flatten_event(true).finish().with(repeats.clone()).init(),
        }
        std::thread::spawn(move || repeats.keep_reporting());
        std::panic::set_hook(Box::new(panics::log));
    }
}
