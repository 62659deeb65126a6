//! Tests against programs that `hack/tool.sh` installs. `make e2e` runs them.

mod cluster;
mod demo;
mod kubernetes;
mod monitoring;
mod page;
mod prometheus;
mod replicas;
mod scale_in;

use std::process::Command;

use crate::support::tool;

fn program(name: &str) -> Command {
    Command::new(tool(&["tool.sh", name]))
}
