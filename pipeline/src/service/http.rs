//! An HTTP server on a thread of its own, which ends with the process.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use axum::Router;
use futures::future::select;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::timeout;

const MAX_CONNECTIONS: usize = 512;
const TOO_MANY: &[u8] =
    b"HTTP/1.1 503 Too Many Connections\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";
/// How long a connection may take to read an answer and send its next request.
const PATIENCE: Duration = Duration::from_secs(30);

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

/// axum's own loop has no limit on connections, and no time-out for stalled ones.
async fn accept(listener: TcpListener, routes: Router) {
    let mut open = VecDeque::<(Instant, JoinHandle<()>)>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        open.retain(|(_, connection)| !connection.is_finished());
        // However busy they keep their connections, those who came first cannot keep others out for long.
        if open.len() >= MAX_CONNECTIONS {
            let Some((_, oldest)) = open.pop_front_if(|(since, _)| since.elapsed() > PATIENCE) else {
                // A client that has gone away is its own problem, so no failure is reported.
                tokio::spawn(
                    async move { stream.writable().await.and_then(|()| stream.try_write(TOO_MANY)) },
                );
                continue;
            };
            oldest.abort();
        }
        open.push_back((Instant::now(), tokio::spawn(serve(stream, routes.clone()))));
    }
}

/// Ends when no new request has been taken up for too long. That covers a client that sends nothing, and one that
/// reads nothing, since no request is taken up while an answer is stuck.
async fn serve(stream: TcpStream, routes: Router) {
    let _ = stream.set_nodelay(true);
    let routes = TowerToHyperService::new(routes);
    let requested = Notify::new();
    let service = service_fn(|request| {
        requested.notify_one();
        routes.call(request)
    });
    let connection = http1::Builder::new().serve_connection(TokioIo::new(stream), service);
    let stalled = async { while timeout(PATIENCE, requested.notified()).await.is_ok() {} };
    select(pin!(connection), pin!(stalled)).await;
}
