//! Decodes what exporters send: NetFlow v5, NetFlow v9 (RFC 3954), IPFIX (RFC 7011) and sFlow v5.
//!
//! A template is compiled once into the offsets of the fields that matter. After that a data set is read
//! column by column. What the decoder remembers depends on the datagrams and their order alone.

pub mod build;
mod netflow;
mod processes;
mod quota;
mod repeats;
mod sampled_frame;
mod sequence;
mod sflow;
#[cfg(test)]
mod tests;
mod wire;

use std::sync::Arc;

use flowseer_schemas::{Hour, Millis, Second};
use flowseer_state::decoder::{DomainId, DomainState, Protocol};
use flowseer_state::loads::Interface;
use flowseer_state::{Changes, Journal, State};

use self::netflow::Templates;
use self::quota::Quota;
use self::repeats::Repeats;
pub use self::sampled_frame::Tunnel;
pub use self::sequence::SequenceGap;
use crate::{Address, Fault, FlowColumns};

const MAX_DATAGRAM_BYTES: usize = 65_535;
const DOMAINS: Quota = Quota::new(1_024, "domains of an exporter", 262_144, "domains of all exporters");
/// How long a silent domain is remembered, and how long once a table is half full.
const MEMORY_MILLIS: i64 = 30 * 24 * Hour::MILLIS;
const CROWDED_MEMORY_MILLIS: i64 = 24 * Hour::MILLIS;

#[derive(Clone, Copy, Debug)]
pub struct Datagram<'a> {
    pub exporter: Address,
    pub received: Millis,
    pub payload: &'a [u8],
    pub delivery: Delivery,
}

/// What the collector knows of a datagram beside its sender's address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Delivery {
    /// The UDP source port, or zero if that is not known.
    pub port: u16,
    /// Akvorado's settings of these names: the sender is the exporter even in sFlow, and only packets in this kind of
    /// tunnel count.
    pub use_source_address: bool,
    pub decapsulation: Option<Tunnel>,
}

impl Delivery {
    pub fn from_port(port: u16) -> Self {
        Self { port, ..Self::default() }
    }
}

/// The exporter and the process that a domain's flows name.
fn sender(domain: DomainId) -> (Address, u64) {
    (domain.exporter, u64::from(domain.process) << 32 | u64::from(domain.number))
}

/// Where a datagram stands in its domain's sequence.
struct Numbering {
    domain: DomainId,
    /// The exporter that its flows name.
    exporter: Address,
    sequence: u32,
    /// How far it moves the sequence on; unknown while a template is missing.
    step: Option<u32>,
    has_held: bool,
    /// Zero where the header has none.
    uptime: u32,
}

/// A data set that was held in vain, as a datagram of its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Abandoned {
    pub exporter: Address,
    pub received: Millis,
    pub payload: Vec<u8>,
    pub fault: Fault,
}

/// What calls of a [`Decoder`] have yielded. The caller takes it out.
#[derive(Debug, Default)]
pub struct Decoded {
    pub flows: FlowColumns,
    pub abandoned: Vec<Abandoned>,
    pub sequence_gaps: Vec<(Address, SequenceGap)>,
    /// Exporters for which data sets have been held or let go.
    pub holding_changed: Vec<Address>,
    pub interface_names: Vec<(Interface, Arc<str>)>,
    /// Datagrams that had been received before, and were passed over.
    pub repeated: u64,
    /// The one that the last datagram was from, which in sFlow need not be its sender.
    pub last_exporter: Address,
}

/// Whether a payload starts as a flow export does.
pub fn is_flow_export(payload: &[u8]) -> bool {
    matches!(payload, [0, 5 | 9 | 10, ..] | [0, 0, 0, 5, ..])
}

/// Whether a datagram can be read only with what its exporter has sent before.
pub fn needs_templates(payload: &[u8]) -> bool {
    matches!(payload, [0, 9 | 10, ..])
}

/// What the exporter's clock showed when it sent the datagram. sFlow does not tell.
pub fn export_time(payload: &[u8]) -> Option<Second> {
    let offset = match payload {
        [0, 5 | 9, ..] => 8,
        [0, 10, ..] => 4,
        _ => return None,
    };
    Some(Second(wire::unsigned(payload.get(offset..offset + 4)?) as i64))
}

/// Sorts an exporter's datagrams of one second as they were sent, as far as their headers tell.
pub fn sending_order(payload: &[u8]) -> impl Ord + use<> {
    let number = |offset: usize, length: usize| payload.get(offset..offset + length).map(wire::unsigned);
    let is_data = |offset| number(offset, 2).is_some_and(|id| id >= 256);
    match payload {
        [0, 5, ..] => (number(8, 4), number(16, 4), true),
        [0, 9, ..] => (number(8, 4), number(12, 4), is_data(20)),
        // Templates do not move IPFIX's sequence on, so they share their number with the data after them.
        [0, 10, ..] => (number(4, 4), number(8, 4), is_data(16)),
        _ => (None, sflow::agent_and_sequence(payload).map(|(_, sequence)| sequence.into()), true),
    }
}

/// Of a datagram whose source port can tell its process.
fn stated_domain(datagram: Datagram<'_>) -> Option<DomainId> {
    match *datagram.payload {
        [0, 5, ..] => {
            let number = wire::unsigned(datagram.payload.get(20..22)?) as u32;
            Some(DomainId { exporter: datagram.exporter, protocol: Protocol::V5, number, process: 0 })
        }
        [0, 9 | 10, ..] => Some(netflow::Message::parse(datagram).ok()?.header.domain),
        _ => None,
    }
}

pub struct Decoder {
    domains: Journal<DomainId, DomainState>,
    quota: Quota,
    templates: Templates,
    repeats: Repeats,
}

impl Default for Decoder {
    fn default() -> Self {
        Self {
            domains: Journal::default(),
            quota: DOMAINS,
            templates: Templates::default(),
            repeats: Repeats::default(),
        }
    }
}

impl Decoder {
    /// Adds the datagram's flows, after any that were held for a template in it. A faulty one adds none.
    pub fn decode(&mut self, datagram: Datagram<'_>, out: &mut Decoded) -> Result<(), Fault> {
        let fingerprint = Repeats::fingerprint(datagram);
        if let Some(first_port) = self.repeats.first_copy(fingerprint) {
            if let Some(domain) = stated_domain(datagram) {
                processes::join_ports(&mut self.domains, domain, [first_port, datagram.delivery.port]);
            }
            out.repeated += 1;
            return Ok(());
        }
        let rows_before = out.flows.len();
        let runs_before = out.flows.runs.len();
        let numbering = self.read(datagram, out).inspect_err(|_| out.flows.truncate(rows_before))?;
        let Numbering { domain, exporter, sequence, step, has_held, uptime } = numbering;
        // Two processes may well announce the same templates in the same words.
        if out.flows.len() > rows_before || has_held {
            self.repeats.insert(fingerprint, datagram.delivery.port, datagram.received);
        }
        // Only v5 and sFlow get here with no room. They are counted all the same, without their sequence.
        if self.hear(domain, datagram.received).is_ok()
            && let Some(known) = self.domains.get_mut(&domain)
        {
            known.last_heard = known.last_heard.max(datagram.received);
            known.uptime = uptime;
            known.agent = Some(exporter).filter(|&agent| agent != domain.exporter);
            processes::note_port(known, datagram.delivery.port);
            let gap = sequence::follow(&mut known.sequence, domain.protocol, sequence, step);
            out.sequence_gaps.extend(gap.map(|gap| (exporter, gap)));
        }
        out.last_exporter = exporter;
        let own_runs = out.flows.runs.len() - runs_before;
        self.templates.release(domain, datagram.received, rows_before, out);
        out.flows.runs[runs_before..].rotate_left(own_runs);
        Ok(())
    }

    fn read(&mut self, datagram: Datagram<'_>, out: &mut Decoded) -> Result<Numbering, Fault> {
        Fault::if_over(datagram.payload.len(), MAX_DATAGRAM_BYTES, "bytes in a datagram")?;
        match wire::Cursor::new(datagram.payload, "its header").u16()? {
            0 if is_flow_export(datagram.payload) => sflow::decode(datagram, &mut out.flows),
            5 => netflow::v5::decode(datagram, &mut out.flows, |domain, sequence| {
                processes::identify(&self.domains, domain, datagram.delivery.port, sequence)
            }),
            9 | 10 => {
                let mut message = netflow::Message::parse(datagram)?;
                let header = &mut message.header;
                header.domain = processes::identify(
                    &self.domains,
                    header.domain,
                    datagram.delivery.port,
                    header.sequence,
                );
                let has_rebooted =
                    |known| processes::has_rebooted(known, header.sequence, header.uptime, header.received);
                match self.domains.get(&header.domain).map(has_rebooted) {
                    Some(true) => self.templates.reboot(header.domain),
                    Some(false) => {}
                    None => {
                        let latest = processes::behind(&self.domains, header.domain)
                            .max_by_key(|(_, known)| known.last_heard);
                        // In IPFIX a new process cannot be told from a reboot.
                        let is_reboot =
                            header.uptime.is_some() && latest.is_some_and(|(_, known)| has_rebooted(known));
                        self.hear(header.domain, datagram.received)?;
                        self.templates.add_process(header.domain, is_reboot);
                    }
                }
                self.templates.read(&message, out)
            }
            other => Err(Fault::UnknownVersion(other)),
        }
    }

    fn hear(&mut self, domain: DomainId, now: Millis) -> Result<(), Fault> {
        if !self.domains.contains_key(&domain) {
            self.quota.take(domain.exporter, 1)?;
            self.domains.insert(domain, DomainState { last_heard: now, ..DomainState::default() });
        }
        Ok(())
    }

    /// Gives up on data that has waited too long, and forgets silent domains. Call it about once a minute.
    pub fn sweep(&mut self, now: Millis, out: &mut Decoded) {
        self.templates.sweep(now, out);
        self.repeats.sweep(now);
        let crowded = self.quota.is_half_full() || self.templates.is_half_full();
        let oldest = now - if crowded { CROWDED_MEMORY_MILLIS } else { MEMORY_MILLIS };
        for (domain, _) in self.domains.extract(|_, known| known.last_heard < oldest) {
            self.quota.give_back(domain.exporter, 1);
            self.templates.forget(domain);
        }
    }

    /// Each domain's exporter, and when the domain was last heard.
    pub fn last_heard(&self) -> impl Iterator<Item = (Address, Millis)> {
        self.domains.iter().map(|(domain, known)| (domain.exporter, known.last_heard))
    }

    /// As [`Self::last_heard`], with the exporters as their flows name them.
    pub fn last_heard_by_agent(&self) -> impl Iterator<Item = (Address, Millis)> {
        self.domains.iter().map(|(domain, known)| (known.agent.unwrap_or(domain.exporter), known.last_heard))
    }

    /// Takes over what another partition's decoder knows of an exporter that has moved here.
    pub fn inherit(&mut self, other: &mut Self, exporter: Address) {
        self.repeats.inherit(&other.repeats, exporter);
        for (domain, theirs) in other.domains.extract(|domain, _| domain.exporter == exporter) {
            let is_newer = self.domains.get(&domain).is_none_or(|own| own.last_heard < theirs.last_heard);
            if self.hear(domain, theirs.last_heard).is_ok() {
                self.templates.inherit(domain, &mut other.templates, is_newer, theirs.last_heard);
                if is_newer {
                    self.domains.insert(domain, theirs);
                }
            }
        }
    }

    /// For the end of the input: lets go of held data. Returns whether it has to be called again.
    pub fn finish(&mut self, out: &mut Decoded) -> bool {
        self.templates.sweep(Millis(i64::MAX), out)
    }

    /// Some of the templates for which data of `exporter` is waiting.
    pub fn missing_templates(&self, exporter: Address) -> Vec<u16> {
        self.templates.missing(exporter)
    }

    pub fn save(&mut self, prefix: &str, changes: &mut Changes) -> flowseer_state::Result<()> {
        self.domains.save(&format!("{prefix}domains/"), changes, DomainState::clone)?;
        self.repeats.save(&format!("{prefix}recent/"), changes)?;
        self.templates.save(prefix, changes)
    }

    pub fn restore(state: &State, prefix: &str) -> flowseer_state::Result<Self> {
        let domains =
            Journal::<DomainId, _>::restore(state, &format!("{prefix}domains/"), DomainState::from)?;
        let quota = DOMAINS.with_usage(domains.keys().map(|domain| (domain.exporter, 1)));
        Ok(Self {
            domains,
            quota,
            templates: Templates::restore(state, prefix)?,
            repeats: Repeats::restore(state, &format!("{prefix}recent/"))?,
        })
    }
}
