//! An HTTP server on a thread of its own, which ends with the process.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

const MAX_CONNECTIONS: usize = 512;
const TOO_MANY: &[u8] =
    b"HTTP/1.1 503 Too Many Connections\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";
/// How long a connection may take to send its next request.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// Returns the address with its port. `setting` is named if it cannot be had.
pub fn listen(setting: &str, address: SocketAddr, routes: Router) -> Result<SocketAddr> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(2).build()?;
    let listener = runtime.block_on(TcpListener::bind(address));
    let listener = listener.with_context(|| format!("cannot listen on {address} (setting `{setting}`)"))?;
    let address = listener.local_addr()?;
    std::thread::spawn(move || runtime.block_on(accept(listener, routes)));
    Ok(address)
}

/// axum's own loop has no limit on connections, and no time-out for silent ones.
async fn accept(listener: TcpListener, routes: Router) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let (place, service) = (places.clone().try_acquire_owned(), TowerToHyperService::new(routes.clone()));
        // A client that has gone away is its own problem, so no failure is reported.
        tokio::spawn(async move {
            if place.is_err() {
                let _ = stream.writable().await.and_then(|()| stream.try_write(TOO_MANY));
                return;
            }
            let (_, mut http) = (stream.set_nodelay(true), http1::Builder::new());
            http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
            let _ = http.serve_connection(TokioIo::new(stream), service).await;
            drop(place);
        });
    }
}
