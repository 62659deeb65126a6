//! `podpick check`: everything that start-up would reject in a config, without a network.

use std::path::PathBuf;

use anyhow::Context;
use clap::Args;

use super::flags::ConfigFlags;
use crate::config::Config;
use crate::observe::ConfigHash;
use crate::plugins::PluginType;

const EXAMPLES: &str = "\
Examples:
  podpick check config/least-loaded.yaml
  podpick check --effective config/least-loaded.yaml
  podpick check --hash config/least-loaded.yaml";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct CheckFlags {
    /// The config; short for --config-file
    #[arg(conflicts_with_all = ["config_file", "config_text"])]
    file: Option<PathBuf>,

    /// Print the config with every default, and every plugin that is made on demand
    #[arg(long, visible_alias = "print")]
    effective: bool,

    /// Print the hash by which `status` and `explain` name this config
    #[arg(long, conflicts_with = "effective")]
    hash: bool,

    #[command(flatten)]
    config: ConfigFlags,
}

pub(super) fn run(
    CheckFlags { file, effective: prints, hash, mut config }: CheckFlags,
    plugins: &[PluginType],
) -> anyhow::Result<()> {
    config.config_file = config.config_file.or(file);
    let source = config.source()?.or_else(|| (prints || hash).then(Config::empty_source));
    let source = source.context("name the config to check: podpick check FILE")?;
    let config = Config::load(&source, plugins)?;
    if hash {
        return super::print(&format!("{}\n", ConfigHash::of(&config)));
    }
    let Config { mut warnings, discovery, effective, .. } = config;
    let mut verdicts = vec![format!("{}: ok", source.name())];
    if let Some(discovery) = discovery {
        let path = discovery.path().display();
        // A config is often checked away from the place where its endpoints file is mounted.
        if discovery.path().exists() {
            let file = discovery.read()?;
            verdicts.push(format!("{path}: ok, endpoints: {}", file.targets.len()));
            warnings.extend(file.warnings);
        } else {
            eprintln!(
                "warning: {path} does not exist here, so it was not checked; serving needs it"
            );
        }
    }
    for warning in warnings {
        eprintln!("warning: {warning}");
    }
    super::print(&if prints {
        serde_saphyr::to_string(&effective)?
    } else {
        verdicts.join("\n") + "\n"
    })
}
