//! NetFlow v9 and IPFIX: templates and options are learnt, and data is read by them or held for them.

mod data_set;
mod domain;
mod element;
mod held;
mod message;
mod record;
mod template;
mod times;
pub(super) mod v5;

use flowseer_schemas::{Hour, Millis, Second};
use flowseer_state::decoder::HeldSet;
use flowseer_state::{Changes, Journal, State};

use self::domain::{Domain, RATE_WEIGHT, scope_of};
use self::held::{Held, abandon};
use self::message::Header;
pub use self::message::Message;
use self::template::{FIRST_TEMPLATE_ID, Template, parse_definition};
use super::quota::Quota;
use super::wire::Cursor;
use super::{Datagram, Decoded, DomainId, Numbering, Protocol};
use crate::{Address, Fault, FlowColumns};

const MEMORY: Quota =
    Quota::new(4 << 20, "bytes of an exporter's templates", 256 << 20, "bytes of all exporters' templates");
/// Twice the longest interval at which common exporters repeat their templates.
const HOLD_MILLIS: i64 = Hour::MILLIS;
/// How much longer held data waits for a sampling rate, which often follows the templates.
const RATE_WAIT_MILLIS: i64 = 60 * Second::MILLIS;
/// Held data is let go in portions of about this many records.
const RELEASE_RECORDS: usize = 100_000;
const MAX_MISSING_SHOWN: usize = 16;

pub struct Templates {
    domains: Journal<DomainId, Domain>,
    quota: Quota,
    held: Held,
    /// The set that is being read.
    packed: Vec<u8>,
}

impl Default for Templates {
    fn default() -> Self {
        Self { domains: Journal::default(), quota: MEMORY, held: Held::default(), packed: Vec::new() }
    }
}

impl Templates {
    pub(super) fn read(&mut self, message: &Message<'_>, out: &mut Decoded) -> Result<Numbering, Fault> {
        let (header, domain) = (&message.header, message.header.domain);
        let (mut records, mut unknown) = (0, Vec::new());
        for (id, set) in message.sets {
            match (domain.protocol, id) {
                (Protocol::V9, 0) | (Protocol::Ipfix, 2) => self.define(header, set, false)?,
                (Protocol::V9, 1) | (Protocol::Ipfix, 3) => self.define(header, set, true)?,
                (_, ..FIRST_TEMPLATE_ID) => return Err(Fault::Malformed("a set has a reserved id")),
                _ => match self.read_set(header, id, set, &mut out.flows)? {
                    Some(count) => records += count,
                    None => unknown.push((id, set)),
                },
            }
        }
        let step =
            if domain.protocol == Protocol::V9 { Some(1) } else { unknown.is_empty().then_some(records) };
        // Only now, since a faulty datagram is set aside whole.
        for (id, set) in unknown {
            self.held.hold(
                domain,
                id,
                HeldSet { received: header.received, payload: message.only(id, set) },
                out,
            );
        }
        Ok(Numbering { domain, exporter: domain.exporter, sequence: header.sequence, step })
    }

    fn template(&self, domain: DomainId, id: u16) -> Option<&Template> {
        self.domains.get(&domain)?.templates.get(&id)
    }

    fn define(&mut self, header: &Header, set: &[u8], options: bool) -> Result<(), Fault> {
        let (domain, mut cursor) = (header.domain, Cursor::new(set, "a template"));
        // No template has the id zero, so that is where padding starts.
        while cursor.rest.len() >= 4 && !cursor.rest.starts_with(&[0, 0]) {
            let (id, definition) = parse_definition(&mut cursor, domain.protocol, options)?;
            let known = self.template(domain, id);
            if definition.fields.is_empty() {
                self.withdraw(domain, id, options);
            } else if known.is_none_or(|known| known.definition != definition) {
                let (old_weight, template) = (known.map_or(0, Template::weight), Template::from(definition));
                match template.weight().checked_sub(old_weight) {
                    Some(growth @ 1..) => self.quota.take(domain.exporter, growth)?,
                    _ => self.quota.give_back(domain.exporter, old_weight - template.weight()),
                }
                let announced = self.domains.get_or_default(domain);
                announced.templates.insert(id, template);
                announced.templates_came.get_or_insert(header.received);
            }
        }
        Ok(())
    }

    /// RFC 7011, section 8.1. The id of the set itself stands for all templates of its kind.
    fn withdraw(&mut self, domain: DomainId, id: u16, options: bool) {
        let Some(known) = self.domains.get_mut(&domain).filter(|_| domain.protocol == Protocol::Ipfix) else {
            return;
        };
        let ids = if id == 2 + u16::from(options) { 0..=u16::MAX } else { id..=id };
        for (_, template) in
            known.templates.extract_if(ids, |_, template| template.definition.options == options)
        {
            self.quota.give_back(domain.exporter, template.weight());
        }
    }

    /// Returns how many records the set has, or none if its template is unknown.
    fn read_set(
        &mut self,
        header: &Header,
        id: u16,
        set: &[u8],
        flows: &mut FlowColumns,
    ) -> Result<Option<u32>, Fault> {
        let Some(domain) = self.domains.get(&header.domain) else { return Ok(None) };
        let Some(template) = domain.templates.get(&id) else { return Ok(None) };
        let records = template.records(set, &mut self.packed)?;
        let count = records.count as u32;
        if !template.definition.options {
            data_set::read(records, header, domain, flows);
            return Ok(Some(count));
        }
        let mut rates = Vec::new();
        let mut boot = domain.boot;
        for record in records.iter() {
            rates.extend(record.sampling_rate().map(|rate| (scope_of(record), rate)));
            boot = record.boot().or(boot);
        }
        if boot != domain.boot
            || rates.iter().any(|(scope, rate)| domain.sampling_rates.get(scope) != Some(rate))
        {
            let domain = self.domains.get_or_default(header.domain);
            domain.boot = boot;
            for (scope, rate) in rates {
                if !domain.sampling_rates.contains_key(&scope) {
                    self.quota.take(header.domain.exporter, RATE_WEIGHT)?;
                }
                domain.sampling_rates.insert(scope, rate);
            }
        }
        Ok(Some(count))
    }

    /// Decodes held data whose template has come, oldest first. The caller began with so many `rows_before`.
    pub(super) fn release(&mut self, id: DomainId, now: Millis, rows_before: usize, out: &mut Decoded) {
        let Some(came) = self.domains.get(&id).and_then(|domain| domain.templates_came) else { return };
        self.release_kind(id, true, rows_before, out);
        let waits = now - came < RATE_WAIT_MILLIS && self.domains[&id].awaits_sampling_rate();
        if !waits && self.release_kind(id, false, rows_before, out) {
            self.domains.get_or_default(id).templates_came = None;
        }
    }

    /// Returns whether all sets of this kind have been let go.
    fn release_kind(
        &mut self,
        domain: DomainId,
        options: bool,
        rows_before: usize,
        out: &mut Decoded,
    ) -> bool {
        let of_kind = self.domains[&domain].templates.iter().filter(|(_, t)| t.definition.options == options);
        let mut firsts: std::collections::BTreeSet<_> =
            of_kind.filter_map(|(&id, _)| self.held.first(domain, id)).collect();
        while let Some((_, place)) = firsts.pop_first() {
            if !options && out.flows.len() - rows_before >= RELEASE_RECORDS {
                return false;
            }
            if let Some(set) = self.held.take(place, out) {
                let before = out.flows.len();
                let datagram =
                    Datagram { exporter: domain.exporter, received: set.received, payload: &set.payload };
                if let Err(fault) = Message::parse(datagram).and_then(|message| self.read(&message, out)) {
                    out.flows.truncate(before);
                    abandon(set, domain.exporter, fault, out);
                }
            }
            firsts.extend(self.held.first(domain, place.template));
        }
        true
    }

    /// Lets go of what is due at `now`. Returns whether any data is still held.
    pub(super) fn sweep(&mut self, now: Millis, out: &mut Decoded) -> bool {
        let rows_before = out.flows.len();
        for (domain, template) in Vec::from_iter(self.held.awaited(Address::default())) {
            if self.template(domain, template).is_some() {
                self.release(domain, now, rows_before, out);
                continue;
            }
            while let Some((_, place)) =
                self.held.first(domain, template).filter(|&(came, _)| now - came > HOLD_MILLIS)
                && let Some(set) = self.held.take(place, out)
            {
                abandon(set, domain.exporter, Fault::MissingTemplate(template), out);
            }
        }
        !self.held.is_empty()
    }

    pub(super) fn forget(&mut self, id: DomainId) -> Option<Domain> {
        self.domains.remove(&id).inspect(|domain| self.quota.give_back(id.exporter, domain.weight()))
    }

    /// Joins what both know of a domain. Where they differ, the newer one is right.
    pub(super) fn inherit(&mut self, id: DomainId, other: &mut Self, other_is_newer: bool, now: Millis) {
        if other_is_newer {
            self.held.inherit(id, &other.held);
        }
        let Some(theirs) = other.forget(id) else { return };
        if self.quota.take(id.exporter, theirs.weight()).is_err() {
            return;
        }
        let own = self.domains.remove(&id).unwrap_or_default();
        let both = own.weight() + theirs.weight();
        let (mut joined, newer) = if other_is_newer { (own, theirs) } else { (theirs, own) };
        joined.templates.extend(newer.templates);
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
        self.held.save(&format!("{prefix}held/"), changes)
    }

    pub(super) fn restore(state: &State, prefix: &str) -> flowseer_state::Result<Self> {
        let domains: Journal<DomainId, Domain> =
            Journal::restore(state, &format!("{prefix}announcements/"), Domain::restore)?;
        let quota = MEMORY.with_usage(domains.iter().map(|(id, domain)| (id.exporter, domain.weight())));
        Ok(Self {
            domains,
            quota,
            held: Held::restore(state, &format!("{prefix}held/"))?,
            packed: Vec::new(),
        })
    }
}
