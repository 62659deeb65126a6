//! Black-box tests: the real podpick behind a real Envoy, on the configs in `config/envoy`.
//! They are one binary because linking is slow.
#![cfg(test)]

/// Runs each `async fn(Mode)` as two tests, one for each shipped Envoy config.
macro_rules! in_both_modes {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            use podpick::sim::envoy::Mode;

            #[tokio::test]
            async fn lean() {
                super::$test(Mode::Lean).await;
            }

            #[tokio::test]
            async fn full_duplex() {
                super::$test(Mode::FullDuplex).await;
            }
        }
    )+};
}

mod bodies;
mod cache_events;
mod command_line;
mod counts;
mod default_policy;
mod discovery;
mod drop_in;
mod e2e;
mod engines;
mod explain;
mod extending;
mod grpc;
mod lifecycle;
mod limits;
mod memory;
mod models;
mod observe;
mod overload;
mod policies;
mod protocol;
mod reload;
mod rollout;
mod routing;
mod sampling;
mod shapes;
mod sick_pods;
mod simulator;
mod spans;
mod spoofing;
mod support;
mod tls;
mod usage;
