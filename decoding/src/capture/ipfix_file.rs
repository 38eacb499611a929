//! An IPFIX file (RFC 5655): messages one after another, with neither a sender nor a receive time.

use std::io::BufRead;

use super::Content;
use crate::Address;
use crate::datagram::export_time;

const HEADER_BYTES: usize = 16;

/// Its first message has to start with templates or data.
pub fn is_ipfix_file(start: &[u8]) -> bool {
    matches!(start, [0, 10, ..])
        && matches!(start.get(HEADER_BYTES..HEADER_BYTES + 2), Some([0, 2 | 3] | [1..=255, _]))
}

/// Yields each message's number, from 1, with the message as a datagram that was received when it was exported.
pub struct IpfixFile<R> {
    /// None once the file has broken off.
    input: Option<R>,
    /// Stands for the source port, so that files of different exporters do not share their templates.
    port: u16,
    number: u64,
}

impl<R: BufRead> IpfixFile<R> {
    pub fn new(input: R, port: u16) -> Self {
        Self { input: Some(input), port, number: 0 }
    }
}

fn read_message(input: &mut impl BufRead) -> Result<Vec<u8>, &'static str> {
    let mut message = vec![0; HEADER_BYTES];
    input.read_exact(&mut message).map_err(|_| "cut off")?;
    let length = usize::from(u16::from_be_bytes([message[2], message[3]]));
    if !message.starts_with(&[0, 10]) || length < HEADER_BYTES {
        return Err("damaged");
    }
    message.resize(length, 0);
    input.read_exact(&mut message[HEADER_BYTES..]).map_err(|_| "cut off")?;
    Ok(message)
}

impl<R: BufRead> Iterator for IpfixFile<R> {
    type Item = (u64, Content);

    fn next(&mut self) -> Option<Self::Item> {
        let input = self.input.as_mut()?;
        if input.fill_buf().is_ok_and(<[u8]>::is_empty) {
            return None;
        }
        self.number += 1;
        let content = match read_message(input) {
            Ok(payload) => {
                let received = export_time(&payload).unwrap_or_default().start();
                Content::Udp { sender: Address::default(), port: self.port, received, payload }
            }
            Err(cause) => {
                self.input = None;
                Content::Unreadable(format!("the IPFIX file is {cause} here"))
            }
        };
        Some((self.number, content))
    }
}
