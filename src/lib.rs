//! An Envoy ext_proc endpoint picker for LLM inference. `docs/architecture.md` is the map.
#![cfg_attr(fuzzing, no_main)]

pub mod admission;
pub mod advice;
mod app;
pub mod cache_events;
pub mod cli;
pub mod clock;
pub mod config;
pub mod discovery;
pub mod extproc;
#[cfg(test)]
mod fuzz;
pub mod kubernetes;
mod observe;
pub mod plugins;
pub mod pool;
pub mod prefix;
pub mod prelude;
pub mod replicas;
pub mod request;
pub mod schedule;
pub mod scrape;
pub mod sim;
mod small_file;
pub mod tls;
pub mod values;
pub mod yaml;
