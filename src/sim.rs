//! Simulated model servers, a load driver, and the rig that runs them with Envoy and podpick.
//! The demo, the tests and the benchmark share all of it. Nothing that serves imports it.

mod api;
mod batching;
mod bench;
pub mod cli;
pub mod cluster;
mod demo;
mod echo;
mod engine;
pub mod envoy;
pub mod fleet;
pub mod load;
pub mod picker;
pub mod pod;
pub mod process;
mod prompt;
mod realtime;
mod replay;
mod slots;

pub use batching::Hardware;
pub use engine::EngineOptions;
pub use prompt::chat_request;

/// The scorers of llm-d's chart.
const CHART_CONFIG: &str = include_str!("../config/cache-aware.yaml");

fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|it| (0.001..=1e6).contains(it))
        .ok_or("expected a number from 0.001 to 1000000")
}

/// A plain table with this header.
fn table(header: &[&str]) -> comfy_table::Table {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::ASCII_MARKDOWN).set_header(header);
    table
}
