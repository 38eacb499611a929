//! NetFlow v9 and IPFIX: templates and options are learnt, and data is read by them or held for them.

mod data_set;
mod domain;
mod element;
mod held;
mod message;
mod record;
mod release;
mod template;
mod times;
pub(super) mod v5;

use std::collections::BTreeMap;
use std::sync::Arc;

use flowseer_schemas::Millis;
use flowseer_state::decoder::{HeldSet, Scope};
use flowseer_state::{Changes, Journal, State};

use self::data_set::Context;
use self::domain::{Domain, RATE_WEIGHT, Rates, scope_of};
use self::element::Element;
use self::held::Held;
use self::message::Header;
pub use self::message::Message;
use self::template::{FIRST_TEMPLATE_ID, Template, parse_definition};
use super::quota::Quota;
use super::wire::Cursor;
use super::{Decoded, DomainId, Numbering, Protocol};
use crate::{Address, Fault, FlowColumns, Sampling};

const MEMORY: Quota =
    Quota::new(4 << 20, "bytes of an exporter's templates", 256 << 20, "bytes of all exporters' templates");
const MAX_MISSING_SHOWN: usize = 16;
const MAX_NAME_LETTERS: usize = 64;
static NO_RATES: BTreeMap<Scope, u32> = BTreeMap::new();

/// Exporters pad a name with zeros or spaces to the length of its field.
fn interface_name(field: &[u8]) -> Option<Arc<str>> {
    let text = String::from_utf8_lossy(field.split(|&byte| byte == 0).next()?);
    let name: String =
        text.trim().chars().filter(|letter| !letter.is_control()).take(MAX_NAME_LETTERS).collect();
    (!name.is_empty()).then(|| name.into())
}

pub struct Templates {
    domains: Journal<DomainId, Domain>,
    quota: Quota,
    /// Data that waits for its template.
    held: Held,
    /// Copies of data that has been counted without its sampling rate.
    unscaled: Held,
    /// Whether any domain has ever had them. If not, no data set has to look for its rates.
    has_sampling_options: bool,
    /// The set that is being read.
    packed: Vec<u8>,
}

impl Default for Templates {
    fn default() -> Self {
        Self {
            domains: Journal::default(),
            quota: MEMORY,
            held: Held::default(),
            unscaled: Held::default(),
            has_sampling_options: false,
            packed: Vec::new(),
        }
    }
}

impl Templates {
    pub(super) fn read(&mut self, message: &Message<'_>, out: &mut Decoded) -> Result<Numbering, Fault> {
        let header = &message.header;
        let domain = header.domain;
        let port = header.delivery.port;
        if port != 0 && self.domains.get(&domain).is_some_and(|known| known.findings.port != port) {
            self.domains.get_or_default(domain).findings.port = port;
        }
        let mut records = 0;
        let mut unknown = Vec::new();
        let mut unscaled = Vec::new();
        for (id, set) in message.sets {
            let first = out.flows.len();
            match (domain.protocol, id) {
                (Protocol::V9, 0) | (Protocol::Ipfix, 2) => self.define(header, set, false)?,
                (Protocol::V9, 1) | (Protocol::Ipfix, 3) => self.define(header, set, true)?,
                (_, ..FIRST_TEMPLATE_ID) => return Err(Fault::Malformed("a set has a reserved id")),
                _ => match self.read_set(header, id, set, &mut out.flows)? {
                    Some(count) => records += count,
                    None => unknown.push((id, set)),
                },
            }
            if out.flows.len() == first
                && let Some(template) = self.template(domain, id)
            {
                let names = template.interface_names(set)?.into_iter();
                out.interface_names.extend(
                    names.filter_map(|(number, name)| {
                        Some(((domain.exporter, number), interface_name(name)?))
                    }),
                );
            }
            let rows = self.rows_without_their_rate(domain, &out.flows, first);
            unscaled.extend((!rows.is_empty()).then_some((id, set, rows)));
        }
        let has_held = !unknown.is_empty();
        let step = if domain.protocol == Protocol::V9 { Some(1) } else { (!has_held).then_some(records) };
        // Only now, since a faulty datagram is set aside whole.
        let copy = |id, set, unscaled| HeldSet {
            received: header.received,
            payload: message.only(id, set),
            unscaled,
        };
        for (id, set) in unknown {
            self.held.hold(domain, id, copy(id, set, Vec::new()), out);
        }
        for (id, set, rows) in unscaled {
            // Past the limit, they stay as they have been counted.
            self.unscaled.hold(domain, id, copy(id, set, rows), &mut Decoded::default());
        }
        Ok(Numbering {
            domain,
            exporter: domain.exporter,
            sequence: header.sequence,
            step,
            has_held,
            uptime: header.uptime.unwrap_or(0),
        })
    }

    /// Of the rows from `first` on, those that are sampled at a rate that is yet to be announced.
    fn rows_without_their_rate(&self, domain: DomainId, flows: &FlowColumns, first: usize) -> Vec<u32> {
        if first == flows.len() {
            return Vec::new();
        }
        let sources = flows.sampling.values().get(first..).unwrap_or_default();
        let is_awaited = self.has_sampling_options
            && self.rates(domain).is_empty()
            && self.donors(domain).any(|(_, donor)| donor.announces_sampling());
        if !is_awaited && !sources.contains(&Sampling::UnknownSampler) {
            return Vec::new();
        }
        let lacks_rate = |&row: &usize| match sources.get(row) {
            Some(Sampling::UnknownSampler) => true,
            Some(Sampling::Unstated) | None => is_awaited,
            Some(_) => false,
        };
        (0..flows.len() - first).filter(lacks_rate).map(|row| row as u32).collect()
    }

    /// The processes that use this domain's number behind its address.
    fn siblings(&self, id: DomainId) -> impl DoubleEndedIterator<Item = (&DomainId, &Domain)> {
        self.domains.range(DomainId { process: 0, ..id }..=DomainId { process: u8::MAX, ..id })
    }

    /// A domain's own template. Else it is that of a process which only announces, or which this one has succeeded.
    fn template(&self, id: DomainId, template: u16) -> Option<&Template> {
        let own = self.domains.get(&id)?;
        own.templates.get(&template).or_else(|| {
            let may_lend = |other: &Domain| {
                let is_outdated = own.findings.has_rebooted && other.findings.has_flows;
                !other.findings.is_exporting && !is_outdated
            };
            self.siblings(id)
                .rev()
                .filter(|(_, other)| may_lend(other))
                .find_map(|(_, other)| other.templates.get(&template))
        })
    }

    /// The domains whose sampling options apply to this one, with itself first.
    fn donors(&self, id: DomainId) -> impl Iterator<Item = (&DomainId, &Domain)> {
        let predecessors = self.siblings(id).rev().filter(|(_, other)| !other.findings.is_exporting);
        let all =
            DomainId { number: 0, process: 0, ..id }..=DomainId { number: u32::MAX, process: u8::MAX, ..id };
        let port = self.domains.get(&id).map(|own| own.findings.port);
        let of_system = self.domains.range(all).filter(move |(other, domain)| {
            other.number != id.number
                && (Some(domain.findings.port) == port || !domain.findings.has_flows)
                && domain.speaks_for_the_system()
        });
        self.domains.get_key_value(&id).into_iter().chain(predecessors).chain(of_system)
    }

    fn rates(&self, id: DomainId) -> &BTreeMap<Scope, u32> {
        if !self.has_sampling_options {
            return &NO_RATES;
        }
        if let Some(own) = self.domains.get(&id).filter(|own| !own.sampling_rates.is_empty()) {
            return &own.sampling_rates;
        }
        self.donors(id)
            .map(|(_, donor)| &donor.sampling_rates)
            .find(|rates| !rates.is_empty())
            .unwrap_or(&NO_RATES)
    }

    /// Until an earlier process behind the address sends flows again, the new one is taken for its successor.
    pub(super) fn add_process(&mut self, id: DomainId, has_rebooted: bool) {
        for sibling in Vec::from_iter(self.siblings(id).map(|(&sibling, _)| sibling)) {
            self.domains.get_or_default(sibling).findings.is_exporting = false;
        }
        self.domains.get_or_default(id).findings.has_rebooted = has_rebooted;
    }

    /// After a reboot a template's id may stand for another layout, so data waits until it is announced again.
    pub(super) fn reboot(&mut self, id: DomainId) {
        let domain = self.domains.get_or_default(id);
        self.quota.give_back(
            id.exporter,
            std::mem::take(&mut domain.templates).values().map(Template::weight).sum(),
        );
        domain.boot = None;
        domain.findings.has_rebooted = true;
        self.unscaled.discard(|place, _| place.domain == id);
    }

    fn define(&mut self, header: &Header, set: &[u8], options: bool) -> Result<(), Fault> {
        let domain = header.domain;
        let mut cursor = Cursor::new(set, "a template");
        // No template has the id zero, so that is where padding starts.
        while cursor.rest.len() >= 4 && !cursor.rest.starts_with(&[0, 0]) {
            let (id, definition) = parse_definition(&mut cursor, domain.protocol, options)?;
            let known = self.domains.get(&domain).and_then(|own| own.templates.get(&id));
            // Withdrawals are to be ignored over UDP, where they may overtake data (RFC 7011, section 8.4).
            if definition.fields.is_empty() || known.is_some_and(|known| known.definition == definition) {
                continue;
            }
            let old_weight = known.map_or(0, Template::weight);
            let template = Template::from(definition);
            self.has_sampling_options |= template.announces_sampling();
            match template.weight().checked_sub(old_weight) {
                Some(growth @ 1..) => self.quota.take(domain.exporter, growth)?,
                _ => self.quota.give_back(domain.exporter, old_weight - template.weight()),
            }
            let announced = self.domains.get_or_default(domain);
            if announced.templates.insert(id, template).is_some() {
                announced.findings.biflows.remove(&id);
                self.unscaled.discard(|place, _| (place.domain, place.template) == (domain, id));
            }
            for sibling in Vec::from_iter(self.siblings(domain).map(|(&sibling, _)| sibling)) {
                self.domains.get_or_default(sibling).templates_came.get_or_insert(header.received);
            }
        }
        Ok(())
    }

    /// Returns how many records the set has, or none if its template is unknown.
    fn read_set(
        &mut self,
        header: &Header,
        id: u16,
        set: &[u8],
        flows: &mut FlowColumns,
    ) -> Result<Option<u32>, Fault> {
        let mut packed = std::mem::take(&mut self.packed);
        let (Some(domain), Some(template)) =
            (self.domains.get(&header.domain), self.template(header.domain, id))
        else {
            return Ok(None);
        };
        let records = template.records(set, &mut packed)?;
        let count = records.count as u32;
        if template.definition.options {
            let rates = Vec::from_iter(
                records.iter().filter_map(|record| Some((scope_of(record), record.sampling_rate()?))),
            );
            let boot = records.iter().filter_map(|record| record.boot()).last();
            return self.learn_options(header.domain, rates, boot).map(|()| Some(count));
        }
        let may_be_biflow = template.has(Element::Bytes)
            && template.has(Element::PostBytes)
            && !template.has(Element::ReverseBytes);
        let was_biflow = may_be_biflow && domain.findings.biflows.contains(&id);
        let is_biflow =
            was_biflow || (may_be_biflow && records.iter().any(|record| record.shows_reverse_bytes()));
        let rates = Rates { by_scope: self.rates(header.domain), template: id };
        let context = Context { header, rates, boot: domain.boot, is_biflow };
        match &template.sections(set, records.count)?[..] {
            [] => data_set::read(records, &context, flows),
            sections => data_set::read_with_sections(records, sections, &context, flows),
        }
        if !domain.findings.is_exporting || is_biflow != was_biflow {
            let findings = &mut self.domains.get_or_default(header.domain).findings;
            findings.has_flows = true;
            findings.is_exporting = true;
            findings.biflows.extend(is_biflow.then_some(id));
        }
        self.packed = packed;
        Ok(Some(count))
    }

    fn learn_options(
        &mut self,
        id: DomainId,
        mut rates: Vec<(Scope, u32)>,
        boot: Option<Millis>,
    ) -> Result<(), Fault> {
        let Some(known) = self.domains.get(&id) else { return Ok(()) };
        rates.retain(|(scope, rate)| known.sampling_rates.get(scope) != Some(rate));
        if boot.is_some_and(|boot| Some(boot) != known.boot) {
            self.domains.get_or_default(id).boot = boot;
        }
        if rates.is_empty() {
            return Ok(());
        }
        let waiting =
            self.unscaled.awaited(id.exporter).take_while(|(domain, _)| domain.exporter == id.exporter);
        for (domain, _) in Vec::from_iter(waiting) {
            self.domains.get_or_default(domain).findings.has_new_rates = true;
        }
        let known = &mut self.domains.get_or_default(id).sampling_rates;
        for (scope, rate) in rates {
            if !known.contains_key(&scope) {
                self.quota.take(id.exporter, RATE_WEIGHT)?;
            }
            known.insert(scope, rate);
        }
        Ok(())
    }

    pub(super) fn forget(&mut self, id: DomainId) -> Option<Domain> {
        self.domains.remove(&id).inspect(|domain| self.quota.give_back(id.exporter, domain.weight()))
    }

    /// Joins what both know of a domain. Where they differ, the newer one is right.
    pub(super) fn inherit(&mut self, id: DomainId, other: &mut Self, other_is_newer: bool, now: Millis) {
        if other_is_newer {
            self.held.inherit(id, &other.held);
            self.unscaled.inherit(id, &other.unscaled);
        }
        self.has_sampling_options |= other.has_sampling_options;
        let Some(theirs) = other.forget(id) else { return };
        if self.quota.take(id.exporter, theirs.weight()).is_err() {
            return;
        }
        let own = self.domains.remove(&id).unwrap_or_default();
        let both = own.weight() + theirs.weight();
        let (mut joined, newer) = if other_is_newer { (own, theirs) } else { (theirs, own) };
        joined.templates.extend(newer.templates);
        joined.findings = newer.findings;
        joined.sampling_rates.extend(newer.sampling_rates);
        (joined.boot, joined.templates_came) = (newer.boot.or(joined.boot), Some(now));
        self.quota.give_back(id.exporter, both - joined.weight());
        self.domains.insert(id, joined);
    }

    pub(super) fn is_half_full(&self) -> bool {
        self.quota.is_half_full()
    }

    pub(super) fn missing(&self, exporter: Address) -> Vec<u16> {
        let awaited = self.held.awaited(exporter).take_while(|(domain, _)| domain.exporter == exporter);
        awaited.map(|(_, template)| template).take(MAX_MISSING_SHOWN).collect()
    }

    pub(super) fn save(&mut self, prefix: &str, changes: &mut Changes) -> flowseer_state::Result<()> {
        self.domains.save(&format!("{prefix}announcements/"), changes, Domain::stored)?;
        self.unscaled.save(&format!("{prefix}unscaled/"), changes)?;
        self.held.save(&format!("{prefix}held/"), changes)
    }

    pub(super) fn restore(state: &State, prefix: &str) -> flowseer_state::Result<Self> {
        let domains: Journal<DomainId, Domain> =
            Journal::restore(state, &format!("{prefix}announcements/"), Domain::restore)?;
        let quota = MEMORY.with_usage(domains.iter().map(|(id, domain)| (id.exporter, domain.weight())));
        Ok(Self {
            has_sampling_options: domains
                .values()
                .any(|domain| domain.announces_sampling() || !domain.sampling_rates.is_empty()),
            domains,
            quota,
            held: Held::restore(state, &format!("{prefix}held/"))?,
            unscaled: Held::restore(state, &format!("{prefix}unscaled/"))?,
            packed: Vec::new(),
        })
    }
}
