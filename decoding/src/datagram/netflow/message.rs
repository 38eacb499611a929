//! The framing that NetFlow v9 and IPFIX share: a header, then sets.

use flowseer_schemas::{Millis, Second};

use crate::Fault;
use crate::datagram::wire::Cursor;
use crate::datagram::{Datagram, Delivery, DomainId, Protocol, build};

const IPFIX_HEADER: usize = 16;
const SET_HEADER: usize = 4;

#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub(in crate::datagram) domain: DomainId,
    pub received: Millis,
    pub exported: Millis,
    pub sequence: u32,
    /// IPFIX has none.
    pub uptime: Option<u32>,
    pub delivery: Delivery,
}

pub struct Message<'a> {
    pub header: Header,
    pub sets: Sets<'a>,
    header_bytes: &'a [u8],
}

impl<'a> Message<'a> {
    pub fn parse(Datagram { exporter, received, payload, delivery }: Datagram<'a>) -> Result<Self, Fault> {
        let mut cursor = Cursor::new(payload, "its header");
        let protocol = if cursor.u16()? == 9 { Protocol::V9 } else { Protocol::Ipfix };
        // In v9 this is a record count, which exporters get wrong too often to be of use.
        let length = usize::from(cursor.u16()?);
        let uptime = if protocol == Protocol::V9 { Some(cursor.u32()?) } else { None };
        let exported = Second(cursor.u32()?.into()).start();
        let sequence = cursor.u32()?;
        let number = cursor.u32()?;
        if protocol == Protocol::Ipfix && length != IPFIX_HEADER + cursor.rest.len() {
            return Err(Fault::Malformed("the IPFIX header's length is not the datagram's"));
        }
        Ok(Self {
            header: Header {
                domain: DomainId { exporter, protocol, number, process: 0 },
                delivery,
                received,
                exported,
                sequence,
                uptime,
            },
            sets: Sets::checked(cursor.rest)?,
            header_bytes: &payload[..payload.len() - cursor.rest.len()],
        })
    }

    /// The datagram as it would be with this one set.
    pub fn only(&self, id: u16, set: &[u8]) -> Vec<u8> {
        let mut payload = [self.header_bytes, &build::set(id, set)].concat();
        if self.header.domain.protocol == Protocol::Ipfix {
            let length = payload.len() as u16;
            payload[2..4].copy_from_slice(&length.to_be_bytes());
        }
        payload
    }
}

/// Sets whose lengths all fit, so that a cut-off datagram is refused before any of it takes effect.
#[derive(Clone, Copy)]
pub struct Sets<'a>(&'a [u8]);

impl<'a> Sets<'a> {
    fn checked(body: &'a [u8]) -> Result<Self, Fault> {
        let mut sets = Self(body);
        while sets.read()?.is_some() {}
        Ok(Self(body))
    }

    fn read(&mut self) -> Result<Option<(u16, &'a [u8])>, Fault> {
        // Some exporters fill the datagram up with zeros.
        if self.0.iter().take(SET_HEADER).all(|&byte| byte == 0) {
            return Ok(None);
        }
        let mut cursor = Cursor::new(self.0, "a set");
        let id = cursor.u16()?;
        let length = usize::from(cursor.u16()?);
        let length =
            length.checked_sub(SET_HEADER).ok_or(Fault::Malformed("a set is shorter than its header"))?;
        let body = cursor.take(length)?;
        self.0 = cursor.rest;
        Ok(Some((id, body)))
    }
}

impl<'a> Iterator for Sets<'a> {
    type Item = (u16, &'a [u8]);

    fn next(&mut self) -> Option<Self::Item> {
        self.read().ok().flatten()
    }
}
