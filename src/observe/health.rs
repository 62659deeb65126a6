//! `grpc.health.v1`.

use tonic::server::NamedService;
use tonic::service::Routes;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use crate::extproc::ExtProc;

/// The names that probes and gateways ask for readiness under.
const READINESS: [&str; 4] = ["", "readiness", "inference-extension", ExtProc::NAME];

pub(crate) struct Health {
    reporter: HealthReporter,
    pub(crate) routes: Routes,
}

impl Health {
    /// Live and ready.
    pub(crate) async fn new() -> Self {
        let (reporter, service) = tonic_health::server::health_reporter();
        reporter.set_service_status("liveness", ServingStatus::Serving).await;
        let health = Self { reporter, routes: Routes::new(service) };
        health.set_readiness(ServingStatus::Serving).await;
        health
    }

    pub(crate) async fn set_readiness(&self, status: ServingStatus) {
        for name in READINESS {
            self.reporter.set_service_status(name, status).await;
        }
    }
}
