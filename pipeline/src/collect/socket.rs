//! UDP sockets that receive many datagrams in one call, and tell what the kernel has dropped. Linux only.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;
use std::time::Duration;

use socket2::{Domain, Type};

const BATCH: usize = 64;
const DATAGRAM_BYTES: usize = 1 << 16;
pub const WANTED_BUFFER_BYTES: usize = 32 << 20;

pub struct Socket(socket2::Socket);

/// Room for one batch.
pub struct Buffers(Vec<u8>);

impl Default for Buffers {
    fn default() -> Self {
        Self(vec![0; BATCH * DATAGRAM_BYTES])
    }
}

impl Socket {
    /// Sockets that are `shared` divide the address's senders, each of whom stays with one.
    pub fn bind(address: SocketAddr, shared: bool) -> io::Result<Self> {
        let socket = socket2::Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
        if address.is_ipv6() {
            socket.set_only_v6(true)?;
        }
        socket.set_reuse_port(shared)?;
        socket.set_recv_buffer_size(WANTED_BUFFER_BYTES)?;
        socket.bind(&address.into())?;
        Ok(Self(socket))
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()?.as_socket().ok_or(ErrorKind::AddrNotAvailable.into())
    }

    pub fn buffer_bytes(&self) -> io::Result<usize> {
        self.0.recv_buffer_size()
    }

    /// Datagrams that found the socket's buffer full, since it was made. The count wraps.
    pub fn drops(&self) -> io::Result<u32> {
        let mut counters = [0_u32; libc::SK_MEMINFO_DROPS as usize + 1];
        let mut length = size_of_val(&counters) as libc::socklen_t;
        // SAFETY: the kernel writes at most `length` bytes to `counters`.
        let status = unsafe {
            libc::getsockopt(
                self.0.as_raw_fd(),
                libc::SOL_SOCKET,
                libc::SO_MEMINFO,
                counters.as_mut_ptr().cast(),
                &mut length,
            )
        };
        if status == 0 {
            Ok(counters[libc::SK_MEMINFO_DROPS as usize])
        } else {
            Err(io::Error::last_os_error())
        }
    }

    /// Visits the datagrams that are waiting, up to a batch.
    pub fn receive(&self, buffers: &mut Buffers, mut visit: impl FnMut(SocketAddr, &[u8])) -> io::Result<()> {
        // SAFETY: these are plain C structs, for which all zeros is a valid value.
        let (mut senders, mut pieces, mut headers): (
            [libc::sockaddr_in6; BATCH],
            [libc::iovec; BATCH],
            [libc::mmsghdr; BATCH],
        ) = unsafe { std::mem::zeroed() };
        let slots = buffers.0.chunks_mut(DATAGRAM_BYTES).zip(&mut senders).zip(&mut pieces).zip(&mut headers);
        for (((buffer, sender), piece), header) in slots {
            *piece = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
            header.msg_hdr.msg_name = std::ptr::from_mut(sender).cast();
            header.msg_hdr.msg_namelen = size_of::<libc::sockaddr_in6>() as libc::socklen_t;
            (header.msg_hdr.msg_iov, header.msg_hdr.msg_iovlen) = (piece, 1);
        }
        // SAFETY: every pointer in `headers` leads to memory of the stated length, which outlives the call.
        let count = unsafe {
            libc::recvmmsg(
                self.0.as_raw_fd(),
                headers.as_mut_ptr(),
                BATCH as _,
                libc::MSG_DONTWAIT as _,
                std::ptr::null_mut(),
            )
        };
        let count = usize::try_from(count).or_else(|_| unless_transient(io::Error::last_os_error()))?;
        for ((header, sender), buffer) in
            headers.iter().zip(&senders).zip(buffers.0.chunks(DATAGRAM_BYTES)).take(count)
        {
            // An IPv4 address lies where IPv6 has its flow label.
            let address = match i32::from(sender.sin6_family) {
                libc::AF_INET => IpAddr::from(sender.sin6_flowinfo.to_ne_bytes()),
                _ => IpAddr::from(sender.sin6_addr.s6_addr),
            };
            visit(
                SocketAddr::new(address, u16::from_be(sender.sin6_port)),
                &buffer[..header.msg_len as usize],
            );
        }
        Ok(())
    }
}

/// The sockets that have datagrams, as soon as any has or the time is up.
pub fn ready(sockets: &[Socket], timeout: Duration) -> io::Result<impl Iterator<Item = &Socket>> {
    let mut watched: Vec<_> = sockets
        .iter()
        .map(|socket| libc::pollfd { fd: socket.0.as_raw_fd(), events: libc::POLLIN, revents: 0 })
        .collect();
    // SAFETY: `watched` has the stated length.
    if unsafe { libc::poll(watched.as_mut_ptr(), watched.len() as _, timeout.as_millis() as _) } < 0 {
        unless_transient(io::Error::last_os_error())?;
    }
    Ok(sockets.iter().zip(watched).filter(|(_, watch)| watch.revents != 0).map(|(socket, _)| socket))
}

fn unless_transient(error: io::Error) -> io::Result<usize> {
    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) { Ok(0) } else { Err(error) }
}
