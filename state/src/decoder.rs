//! What exporters have announced, and data that waits for its template.

use std::collections::BTreeMap;

use flowseer_schemas::{Address, Millis};
use serde::{Deserialize, Serialize};

use crate::entries::versions;

versions!(DomainState => 1, Announcements => 1, HeldSet => 1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Protocol {
    V5,
    V9,
    Ipfix,
    Sflow,
}

/// An observation domain: the part of an exporter that has its own templates and sequence numbers. The UDP source
/// port is no part of it, since that changes when an exporter restarts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DomainId {
    pub exporter: Address,
    pub protocol: Protocol,
    pub number: u32,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct DomainState {
    pub last_heard: Millis,
    pub sequence: Sequence,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Sequence {
    pub last: u32,
    pub expected: Option<u32>,
    /// What the latest gap still lacks.
    pub owed: u32,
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
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Announcements {
    pub templates: BTreeMap<u16, Definition>,
    pub sampling_rates: BTreeMap<Scope, u32>,
    pub boot: Option<Millis>,
    pub templates_came: Option<Millis>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HeldKey {
    pub domain: DomainId,
    pub template: u16,
    pub serial: u64,
}

/// A data set that came before its template, as a datagram of its own.
#[derive(Clone, Serialize, Deserialize)]
pub struct HeldSet {
    pub received: Millis,
    pub payload: Vec<u8>,
}
