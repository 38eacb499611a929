//! The framing that NetFlow v9 and IPFIX share: a header, then sets.

use flowseer_schemas::{Millis, Second};

use super::domain::{DomainId, Version};
use super::wire::Cursor;
use super::{Datagram, Fault};
use crate::flow::Address;

const IPFIX_HEADER: usize = 16;
const SET_HEADER: usize = 4;

#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub exporter: Address,
    pub received: Millis,
    pub exported: Millis,
    pub domain: DomainId,
    /// IPFIX has none.
    pub uptime: Option<u32>,
}

impl Header {
    pub fn parse(datagram: Datagram<'_>) -> Result<(Self, Sets<'_>), Fault> {
        let mut cursor = Cursor::new(datagram.payload, "its header");
        let version = if cursor.u16()? == 9 { Version::V9 } else { Version::Ipfix };
        // In v9 this is a record count, which exporters get wrong too often to be of use.
        let length = usize::from(cursor.u16()?);
        let uptime = if version == Version::V9 { Some(cursor.u32()?) } else { None };
        let exported = Second(cursor.u32()?.into()).start();
        let (_sequence, id) = (cursor.u32()?, cursor.u32()?);
        if version == Version::Ipfix && length != IPFIX_HEADER + cursor.rest.len() {
            return Err(Fault::Malformed("the IPFIX header's length is not the datagram's"));
        }
        let Datagram { exporter, received, .. } = datagram;
        let header = Self { exporter, received, exported, domain: DomainId { version, id }, uptime };
        Ok((header, Sets::checked(cursor.rest)?))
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
        let (id, length) = (cursor.u16()?, usize::from(cursor.u16()?));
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
