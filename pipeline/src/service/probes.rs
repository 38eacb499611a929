//! `/healthz`, `/readyz` and `/metrics`.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::routing::get;

use super::{Service, metrics};

type Shared = State<Arc<Service>>;

fn probe(verdict: Result<(), String>) -> (StatusCode, String) {
    verdict.map_or_else(
        |why| (StatusCode::SERVICE_UNAVAILABLE, why + "\n"),
        |()| (StatusCode::OK, "ok\n".to_owned()),
    )
}

impl Service {
    pub fn probes(self: &Arc<Self>) -> Router {
        Router::new()
            .route("/healthz", get(async |State(service): Shared| probe(service.health.alive())))
            .route("/readyz", get(async |State(service): Shared| probe(service.health.ready())))
            .with_state(self.clone())
    }

    pub(super) fn metrics(self: &Arc<Self>) -> Router {
        let page = async |State(service): Shared| {
            let observed = service.observed().clone();
            let page = metrics::render(&observed, service.gauges.get())
                .map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()));
            ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], page)
        };
        Router::new().route("/metrics", get(page)).with_state(self.clone())
    }
}
