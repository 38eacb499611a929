//! Reads the data that has waited, once its template or its sampling rate has come.

use std::collections::BTreeSet;

use flowseer_schemas::{Hour, Millis, Second};
use flowseer_state::decoder::{DomainId, HeldKey, HeldSet};

use super::held::abandon;
use super::{Message, Templates};
use crate::datagram::{Datagram, Decoded, Delivery};
use crate::{Address, Counts, Fault, Flow, FlowColumns, Sampling};

/// Twice the longest interval at which common exporters repeat their templates and options.
const HOLD_MILLIS: i64 = Hour::MILLIS;
/// How much longer held data waits for a sampling rate, which often follows the templates.
const RATE_WAIT_MILLIS: i64 = 60 * Second::MILLIS;
/// Held data is let go in portions of about this many records.
const RELEASE_RECORDS: usize = 100_000;

fn parse(domain: DomainId, set: &HeldSet) -> Result<Message<'_>, Fault> {
    let datagram = Datagram {
        exporter: domain.exporter,
        received: set.received,
        payload: &set.payload,
        delivery: Delivery::default(),
    };
    let mut message = Message::parse(datagram)?;
    message.header.domain = domain;
    Ok(message)
}

impl Templates {
    /// Decodes held data whose template has come, oldest first, and corrects records whose rate has. The caller began
    /// with so many `rows_before`.
    pub(in crate::datagram) fn release(
        &mut self,
        id: DomainId,
        now: Millis,
        rows_before: usize,
        out: &mut Decoded,
    ) {
        let Some(domain) = self.domains.get(&id) else { return };
        let came = domain.templates_came;
        if domain.findings.has_new_rates && self.correct(id, rows_before, out) {
            self.domains.get_or_default(id).findings.has_new_rates = false;
        }
        let Some(came) = came else { return };
        self.release_kind(id, true, rows_before, out);
        let waits =
            now - came < RATE_WAIT_MILLIS && self.rates(id).is_empty() && self.domains[&id].is_sampled();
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
        let awaited =
            self.held.awaited(domain.exporter).take_while(|(other, _)| other.exporter == domain.exporter);
        let is_of_kind =
            |id| self.template(domain, id).is_some_and(|template| template.definition.options == options);
        let of_kind = awaited.filter(|&(other, id)| other == domain && is_of_kind(id));
        let mut firsts = BTreeSet::from_iter(of_kind.filter_map(|(_, id)| self.held.first(domain, id)));
        while let Some((_, place)) = firsts.pop_first() {
            if !options && out.flows.len() - rows_before >= RELEASE_RECORDS {
                return false;
            }
            if let Some(set) = self.held.take(place, out) {
                let before = out.flows.len();
                if let Err(fault) = parse(domain, &set).and_then(|message| self.read(&message, out)) {
                    out.flows.truncate(before);
                    abandon(set, domain.exporter, fault, out);
                }
            }
            firsts.extend(
                self.held
                    .first(domain, place.template)
                    .filter(|_| self.template(domain, place.template).is_some()),
            );
        }
        true
    }

    /// Puts out a correction for each unscaled record whose rate is known now. Returns whether it got through all.
    fn correct(&mut self, domain: DomainId, rows_before: usize, out: &mut Decoded) -> bool {
        let places = Vec::from_iter(self.unscaled.of_domain(domain).map(|(&place, _)| place));
        for place @ HeldKey { template, .. } in places {
            if out.flows.len() - rows_before >= RELEASE_RECORDS {
                return false;
            }
            let Some(mut set) = self.unscaled.take(place, &mut Decoded::default()) else { continue };
            let mut columns = FlowColumns::default();
            if let Ok(mut message) = parse(domain, &set)
                && let Some((_, records)) = message.sets.next()
            {
                // It has been read before, so this cannot fail.
                let _ = self.read_set(&message.header, template, records, &mut columns);
            }
            let flows = Vec::from_iter(columns.iter());
            let mut corrections = Vec::new();
            // A running total has been reduced to its growth since, which is not known any more.
            set.unscaled.retain(|&row| {
                match flows.get(row as usize).filter(|flow| flow.counts == Counts::Delta) {
                    Some(flow) if flow.sampling_rate.is_none() => true,
                    flow => {
                        let sampled = flow.filter(|flow| flow.sampling_rate > Some(1));
                        corrections.extend(sampled.map(|&flow| Flow {
                            sampling: Sampling::Correction,
                            flows: Some(0),
                            ..flow
                        }));
                        false
                    }
                }
            });
            out.flows.extend(&corrections);
            if !set.unscaled.is_empty() {
                self.unscaled.hold(domain, template, set, &mut Decoded::default());
            }
        }
        true
    }

    /// Lets go of what is due at `now`. Returns whether there is more to let go of later.
    pub(in crate::datagram) fn sweep(&mut self, now: Millis, out: &mut Decoded) -> bool {
        let rows_before = out.flows.len();
        for (domain, template) in Vec::from_iter(self.held.awaited(Address::default())) {
            if self.template(domain, template).is_some() {
                self.domains.get_or_default(domain).templates_came.get_or_insert_default();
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
        for (domain, _) in Vec::from_iter(self.unscaled.awaited(Address::default())) {
            self.release(domain, now, rows_before, out);
        }
        let is_due =
            |domain: &DomainId| self.domains.get(domain).is_some_and(|domain| domain.findings.has_new_rates);
        self.unscaled.discard(|place, set| now - set.received > HOLD_MILLIS && !is_due(&place.domain));
        !self.held.is_empty() || !self.unscaled.is_empty()
    }
}
