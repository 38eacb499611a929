//! `/metrics`, `/healthz` and `/readyz`.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use tiny_http::{Header, Response, Server};
use tracing::info;

use super::{Service, metrics};

/// The thread ends with the process.
pub fn serve(service: Arc<Service>, address: SocketAddr) -> Result<()> {
    let server = Server::http(address)
        .map_err(|error| anyhow!("cannot listen on {address} (setting `metrics.listen`): {error}"))?;
    info!("metrics are at http://{}/metrics", server.server_addr());
    std::thread::spawn(move || {
        for request in server.incoming_requests() {
            let probe = |verdict: Result<(), String>| {
                verdict.map_or_else(|why| (503, why + "\n"), |()| (200, "ok\n".to_owned()))
            };
            let (status, body) = match request.url().split('?').next() {
                Some("/metrics") => {
                    let observed = service.observed().clone();
                    metrics::render(&observed)
                        .map_or_else(|error| (500, error.to_string()), |text| (200, text))
                }
                Some("/healthz") => probe(service.health.alive()),
                Some("/readyz") => probe(service.health.ready()),
                _ => (404, "there are /metrics, /healthz and /readyz\n".to_owned()),
            };
            let mut response = Response::from_string(body).with_status_code(status);
            Header::from_bytes("Content-Type", prometheus::TEXT_FORMAT)
                .into_iter()
                .for_each(|header| response.add_header(header));
            // A client that has gone away is its own problem.
            let _ = request.respond(response);
        }
    });
    Ok(())
}
