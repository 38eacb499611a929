//! Stands between the clients and a broker, and cuts connections at the requests that end a transaction.

use std::io::{Read, Result, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub const END_TXN: i16 = 26;
pub const TXN_OFFSET_COMMIT: i16 = 28;

/// What happens to each request of one kind. The client never gets an answer.
#[derive(Clone, Copy, Debug)]
pub struct Cut {
    pub request: i16,
    /// When the broker gets it all the same, if ever.
    pub delivered_after: Option<Duration>,
}

/// One for all of a cluster's brokers.
#[derive(Clone, Default)]
pub struct Proxies {
    pub cut: Arc<Mutex<Option<Cut>>>,
    cuts: Arc<AtomicU64>,
}

impl Proxies {
    /// Returns the port that leads to `broker_port`.
    pub fn before(&self, broker_port: u16) -> u16 {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxies = self.clone();
        let port = listener.local_addr().unwrap().port();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let proxies = proxies.clone();
                std::thread::spawn(move || {
                    let _ = proxies.relay(&client, broker_port);
                    let _ = client.shutdown(Shutdown::Both);
                });
            }
        });
        port
    }

    pub fn cuts(&self) -> u64 {
        self.cuts.load(Ordering::SeqCst)
    }

    fn relay(&self, client: &TcpStream, broker_port: u16) -> Result<()> {
        let broker = TcpStream::connect(("127.0.0.1", broker_port))?;
        client.set_nodelay(true).and(broker.set_nodelay(true))?;
        std::thread::scope(|scope| {
            scope.spawn(|| {
                // Not io::copy, whose splicing holds on to a socket that has been shut down.
                let mut buffer = vec![0; 1 << 16];
                while let Ok(length @ 1..) = (&broker).read(&mut buffer) {
                    let _ = { client }.write_all(&buffer[..length]);
                }
                let _ = client.shutdown(Shutdown::Both);
            });
            let outcome = self.forward_requests(client, &broker);
            let _ = broker.shutdown(Shutdown::Both);
            outcome
        })
    }

    /// A request is its length, and then its kind.
    fn forward_requests(&self, mut client: &TcpStream, mut broker: &TcpStream) -> Result<()> {
        loop {
            let mut request = vec![0; 4];
            client.read_exact(&mut request)?;
            request.resize(4 + u32::from_be_bytes(request[..].try_into().unwrap()) as usize, 0);
            client.read_exact(&mut request[4..])?;
            let cut = self.cut.lock().unwrap().filter(|cut| request[4..6] == cut.request.to_be_bytes());
            let Some(Cut { delivered_after, .. }) = cut else {
                broker.write_all(&request)?;
                continue;
            };
            client.shutdown(Shutdown::Both)?;
            self.cuts.fetch_add(1, Ordering::SeqCst);
            if let Some(delay) = delivered_after {
                std::thread::sleep(delay);
                broker.write_all(&request)?;
                std::thread::sleep(Duration::from_millis(200));
            }
            return Ok(());
        }
    }
}
