//! What exporters have announced, and data that waits for its template.

use std::collections::{BTreeMap, BTreeSet};

use flowseer_schemas::{Address, Millis};
use serde::{Deserialize, Serialize};

use crate::entries::versions;

versions!(DomainState => 2, Announcements => 2, HeldSet => 2, RecentDatagrams => 2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Protocol {
    V5,
    V9,
    Ipfix,
    Sflow,
}

/// An observation domain of one export process: the part of an exporter that has its own templates and sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DomainId {
    pub exporter: Address,
    pub protocol: Protocol,
    pub number: u32,
    /// Tells apart the processes that use this domain number behind one address, from zero.
    pub process: u8,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct DomainState {
    pub last_heard: Millis,
    pub sequence: Sequence,
    /// The last UDP source ports that it has sent from, with the present one last. Empty if none is known.
    pub ports: Vec<u16>,
    /// Further ports from which copies of its datagrams come.
    pub copy_ports: Vec<u16>,
    /// In its last header, or zero.
    pub uptime: u32,
    /// The address that an sFlow agent states, where that is not the sender's.
    pub agent: Option<Address>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Sequence {
    pub last: u32,
    pub expected: Option<u32>,
    /// What the latest gap still lacks.
    pub owed: u32,
    /// The last number was lower than expected, so a low one is no sign of a reboot.
    pub is_erratic: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Registry {
    Iana,
    /// v9 numbers its scope fields on their own: scope 1 is "system", not a byte count.
    V9Scope,
    Enterprise(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Field {
    pub registry: Registry,
    pub number: u16,
    pub length: u16,
}

/// A template as the exporter sent it, so that a later release can read more of its fields.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Definition {
    pub options: bool,
    pub fields: Vec<Field>,
}

/// What an announced sampling rate applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Scope {
    Domain,
    Sampler(u64),
    Interface(u64),
    Template(u16),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Announcements {
    pub templates: BTreeMap<u16, Definition>,
    pub sampling_rates: BTreeMap<Scope, u32>,
    pub boot: Option<Millis>,
    pub templates_came: Option<Millis>,
    pub findings: Findings,
}

/// What the decoder has found out about a domain.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Findings {
    /// Its last source port, or zero.
    pub port: u16,
    /// It has sent flows, and not only templates or options.
    pub has_flows: bool,
    /// It has done so since the last new process appeared behind its address, so that is not its successor.
    pub is_exporting: bool,
    /// Templates from before it appeared or rebooted cannot be its own.
    pub has_rebooted: bool,
    /// A sampling rate has come since its unscaled records were last looked at.
    pub has_new_rates: bool,
    /// The templates in which element 23 counts the reverse direction.
    pub biflows: BTreeSet<u16>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HeldKey {
    pub domain: DomainId,
    pub template: u16,
    pub serial: u64,
}

/// A data set that came before its template or its sampling rate, as a datagram of its own.
#[derive(Clone, Serialize, Deserialize)]
pub struct HeldSet {
    pub received: Millis,
    pub payload: Vec<u8>,
    /// The records that have been counted without their rate.
    pub unscaled: Vec<u32>,
}

/// The hashes of an exporter's datagrams that it sent in one second.
#[derive(Serialize, Deserialize)]
pub struct RecentDatagrams {
    pub first_received: Millis,
    /// Each with the source port of the first copy.
    pub hashes: Vec<(u64, u16)>,
}
