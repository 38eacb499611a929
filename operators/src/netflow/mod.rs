//! Decodes NetFlow v5, NetFlow v9 (RFC 3954) and IPFIX (RFC 7011) into flow columns.
//!
//! A template is compiled once into the offsets of the fields that matter. After that a record costs a
//! few loads and pushes. The decoder reports what the exporter said; it corrects no clock and scales nothing.

mod domain;
mod element;
mod message;
mod record;
mod template;
#[cfg(test)]
mod tests;
mod v5;
mod wire;

use std::collections::{BTreeMap, BTreeSet};

use flowseer_schemas::Millis;

use self::domain::{Domain, DomainId};
use self::message::Header;
use crate::flow::{Address, FlowColumns};
use crate::stored::{self, Changes, State};

const MAX_EXPORTERS: usize = 65_536;
const MAX_DOMAINS_PER_EXPORTER: usize = 1_024;

#[derive(Clone, Copy, Debug)]
pub struct Datagram<'a> {
    pub exporter: Address,
    pub received: Millis,
    pub payload: &'a [u8],
}

/// Why a datagram is set aside.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("not NetFlow v5, v9 or IPFIX: it starts with {0:#06x}")]
    UnknownVersion(u16),
    #[error("the datagram ends inside {0}")]
    Truncated(&'static str),
    #[error("{0}")]
    Malformed(&'static str),
    /// The only fault after which the datagram's other records still count.
    #[error("template {0} has not been received; the datagram's other sets were counted")]
    MissingTemplate(u16),
    #[error("past the limit of {limit} {what}")]
    OverLimit { what: &'static str, limit: usize },
}

/// Whether a payload starts as a flow export does.
pub fn is_flow_export(payload: &[u8]) -> bool {
    matches!(payload, [0, 5 | 9 | 10, ..])
}

#[derive(Default)]
pub struct Decoder {
    exporters: BTreeMap<Address, BTreeMap<DomainId, Domain>>,
    changed: BTreeSet<(Address, DomainId)>,
    /// Records with variable-length fields are packed in here, so that they have fixed offsets too.
    packed: Vec<u8>,
}

impl Decoder {
    /// Appends the datagram's flows. A malformed datagram adds none.
    pub fn decode(&mut self, datagram: Datagram<'_>, flows: &mut FlowColumns) -> Result<(), Fault> {
        let rows = flows.len();
        let result = match wire::Cursor::new(datagram.payload, "its header").u16()? {
            5 => v5::decode(datagram, flows),
            9 | 10 => self.decode_templated(datagram, flows),
            other => Err(Fault::UnknownVersion(other)),
        };
        if !matches!(result, Ok(()) | Err(Fault::MissingTemplate(_))) {
            flows.truncate(rows);
        }
        result
    }

    fn decode_templated(&mut self, datagram: Datagram<'_>, flows: &mut FlowColumns) -> Result<(), Fault> {
        let (header, sets) = Header::parse(datagram)?;
        if self.exporters.len() >= MAX_EXPORTERS && !self.exporters.contains_key(&datagram.exporter) {
            return Err(Fault::OverLimit { what: "exporters", limit: MAX_EXPORTERS });
        }
        let domains = self.exporters.entry(datagram.exporter).or_default();
        if domains.len() >= MAX_DOMAINS_PER_EXPORTER && !domains.contains_key(&header.domain) {
            return Err(Fault::OverLimit { what: "domains of an exporter", limit: MAX_DOMAINS_PER_EXPORTER });
        }
        let domain = domains.entry(header.domain).or_default();
        let result = domain.read(&header, sets, &mut self.packed, flows);
        if domain.take_changed() {
            self.changed.insert((datagram.exporter, header.domain));
        }
        // Only what is stored may count towards a limit, or a restart would change what is refused.
        if domain.is_empty() {
            domains.remove(&header.domain);
            if domains.is_empty() {
                self.exporters.remove(&datagram.exporter);
            }
        }
        result
    }

    pub(crate) fn restore(state: &State, prefix: &str) -> crate::Result<Self> {
        let mut decoder = Self::default();
        for entry in stored::all(state, prefix) {
            let (exporter, id, domain): (Address, DomainId, Domain) = entry?;
            decoder.exporters.entry(exporter).or_default().insert(id, domain);
        }
        Ok(decoder)
    }

    pub(crate) fn save(&mut self, prefix: &str, changes: &mut Changes) -> crate::Result<()> {
        for (exporter, id) in std::mem::take(&mut self.changed) {
            let key = format!("{prefix}{}/{id}", exporter.ip());
            match self.exporters.get(&exporter).and_then(|domains| domains.get(&id)) {
                Some(domain) => changes.put(key, &(exporter, id, domain))?,
                None => changes.remove(key),
            }
        }
        Ok(())
    }
}
