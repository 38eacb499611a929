//! What one observation domain of an exporter has announced: templates, sampling rates and its boot time.

use std::collections::BTreeMap;
use std::fmt;

use flowseer_schemas::Millis;
use serde::{Deserialize, Serialize};

use super::Fault;
use super::element::Element;
use super::message::{Header, Sets};
use super::record::Record;
use super::template::{Definition, FIRST_TEMPLATE_ID, Template};
use super::wire::Cursor;
use crate::flow::FlowColumns;

const MAX_TEMPLATES: usize = 1_024;
const MAX_SAMPLERS: usize = 4_096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Version {
    V9,
    Ipfix,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DomainId {
    pub version: Version,
    pub id: u32,
}

impl fmt::Display for DomainId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}/{}", self.version, self.id)
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Domain {
    templates: BTreeMap<u16, Template>,
    /// By sampler id; `None` is the rate of the whole domain.
    sampling_rates: BTreeMap<Option<u64>, u32>,
    boot: Option<Millis>,
    #[serde(skip)]
    changed: bool,
}

impl Domain {
    pub fn is_empty(&self) -> bool {
        self.templates.is_empty()
    }

    pub fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.changed)
    }

    pub fn read(
        &mut self,
        header: &Header,
        sets: Sets<'_>,
        packed: &mut Vec<u8>,
        flows: &mut FlowColumns,
    ) -> Result<(), Fault> {
        let version = header.domain.version;
        let mut missing = None;
        for (id, set) in sets {
            match (version, id) {
                (Version::V9, 0) | (Version::Ipfix, 2) => self.define(set, version, false)?,
                (Version::V9, 1) | (Version::Ipfix, 3) => self.define(set, version, true)?,
                (_, ..FIRST_TEMPLATE_ID) => return Err(Fault::Malformed("a set has a reserved id")),
                _ => match self.templates.get(&id) {
                    Some(template) if template.definition.options => self.read_options(id, set, packed)?,
                    Some(template) => template.records(set, packed, |bytes| {
                        let record = Record { template, bytes };
                        flows.push(&record.flow(header, self.boot, self.sampling_rate(record)));
                    })?,
                    None => missing = Some(id),
                },
            }
        }
        missing.map_or(Ok(()), |id| Err(Fault::MissingTemplate(id)))
    }

    fn define(&mut self, set: &[u8], version: Version, options: bool) -> Result<(), Fault> {
        let mut cursor = Cursor::new(set, "a template");
        // No template has the id zero, so that is where padding starts.
        while cursor.rest.len() >= 4 && !cursor.rest.starts_with(&[0, 0]) {
            let (id, definition) = Definition::parse(&mut cursor, version, options)?;
            let known = self.templates.get(&id);
            if definition.fields.is_empty() || known.is_some_and(|known| known.definition == definition) {
                continue;
            }
            if known.is_none() && self.templates.len() >= MAX_TEMPLATES {
                return Err(Fault::OverLimit { what: "templates in a domain", limit: MAX_TEMPLATES });
            }
            self.templates.insert(id, definition.into());
            self.changed = true;
        }
        Ok(())
    }

    fn read_options(&mut self, id: u16, set: &[u8], packed: &mut Vec<u8>) -> Result<(), Fault> {
        let Self { templates, sampling_rates, boot, changed } = self;
        let template = &templates[&id];
        let mut result = Ok(());
        template.records(set, packed, |bytes| {
            let record = Record { template, bytes };
            if let Some(rate) = record.sampling_rate() {
                let sampler = record.number(Element::SamplerId);
                if sampling_rates.len() < MAX_SAMPLERS || sampling_rates.contains_key(&sampler) {
                    *changed |= sampling_rates.insert(sampler, rate) != Some(rate);
                } else {
                    result = Err(Fault::OverLimit { what: "samplers in a domain", limit: MAX_SAMPLERS });
                }
            }
            if let Some(time) = record.boot() {
                *changed |= boot.replace(time) != Some(time);
            }
        })?;
        result
    }

    #[inline]
    fn sampling_rate(&self, record: Record<'_>) -> Option<u32> {
        record.sampling_rate().or_else(|| {
            let rates = &self.sampling_rates;
            let sampler = record.number(Element::SamplerId);
            let only_one = || rates.values().next().filter(|_| rates.len() == 1 && sampler.is_none());
            rates.get(&sampler).or_else(|| rates.get(&None)).or_else(only_one).copied()
        })
    }
}
