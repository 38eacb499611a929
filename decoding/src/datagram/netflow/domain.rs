//! What one observation domain of an exporter has announced: templates, sampling rates and its boot time.

use std::collections::BTreeMap;

use flowseer_schemas::Millis;
use flowseer_state::decoder::{Announcements, Findings, Scope};

use super::element::Element;
use super::record::Record;
use super::template::{FIRST_TEMPLATE_ID, Template};
use crate::Sampling;

/// What a sampling rate is charged against the exporter's quota.
pub const RATE_WEIGHT: usize = 64;

/// What the sampling rate in an options record applies to.
pub fn scope_of(record: Record<'_>) -> Scope {
    let interface = || record.non_zero(Element::InInterface).map(Scope::Interface);
    let template = || {
        record
            .number(Element::TemplateId)
            .filter(|&id| id >= FIRST_TEMPLATE_ID.into())
            .map(|id| Scope::Template(id as u16))
    };
    record
        .number(Element::SamplerId)
        .map(Scope::Sampler)
        .or_else(interface)
        .or_else(template)
        .unwrap_or(Scope::Domain)
}

#[derive(Default)]
pub struct Domain {
    pub templates: BTreeMap<u16, Template>,
    pub sampling_rates: BTreeMap<Scope, u32>,
    pub boot: Option<Millis>,
    /// Since when held data may have its template.
    pub templates_came: Option<Millis>,
    pub findings: Findings,
}

impl Domain {
    pub fn restore(
        Announcements { templates, sampling_rates, boot, templates_came, findings }: Announcements,
    ) -> Self {
        let templates = templates.into_iter().map(|(id, definition)| (id, definition.into())).collect();
        Self { templates, sampling_rates, boot, templates_came, findings }
    }

    pub fn stored(&self) -> Announcements {
        Announcements {
            templates: self
                .templates
                .iter()
                .map(|(&id, template)| (id, template.definition.clone()))
                .collect(),
            sampling_rates: self.sampling_rates.clone(),
            boot: self.boot,
            templates_came: self.templates_came,
            findings: self.findings.clone(),
        }
    }

    /// Roughly the memory that it takes.
    pub fn weight(&self) -> usize {
        self.templates.values().map(Template::weight).sum::<usize>() + self.sampling_rates.len() * RATE_WEIGHT
    }

    /// Whether it has a template for options that hold a sampling rate.
    pub fn announces_sampling(&self) -> bool {
        self.templates.values().any(Template::announces_sampling)
    }

    /// Whether its templates speak of sampling.
    pub fn is_sampled(&self) -> bool {
        self.announces_sampling()
            || self
                .templates
                .values()
                .any(|template| !template.definition.options && template.has(Element::SamplerId))
    }

    /// Whether its options are about the whole exporter, and not about this domain alone.
    pub fn speaks_for_the_system(&self) -> bool {
        !self.findings.has_flows
            || self
                .templates
                .values()
                .any(|template| template.announces_sampling() && template.has(Element::System))
    }
}

/// The announced sampling rates that apply to one data set.
#[derive(Clone, Copy)]
pub struct Rates<'a> {
    pub by_scope: &'a BTreeMap<Scope, u32>,
    pub template: u16,
}

impl Rates<'_> {
    #[inline(always)]
    pub fn sampling(self, record: Record<'_>) -> (Option<u32>, Sampling) {
        if let rate @ Some(_) = record.sampling_rate() {
            return (rate, Sampling::Record);
        }
        let rates = self.by_scope;
        let sampler = record.number(Element::SamplerId);
        let announced = || {
            let of_interface = |element| rates.get(&Scope::Interface(record.number(element)?));
            // With one sampler, there is no need for records to name it.
            let only_sampler = || match rates.first_key_value() {
                Some((Scope::Sampler(_), rate)) if rates.len() == 1 && sampler.is_none() => Some(rate),
                _ => None,
            };
            let of_egress = || {
                of_interface(Element::OutInterface)
                    .filter(|_| record.number(Element::FlowDirection) == Some(1))
            };
            let of_sampler = sampler.and_then(|sampler| rates.get(&Scope::Sampler(sampler)));
            let specific = of_sampler.or_else(of_egress).or_else(|| of_interface(Element::InInterface));
            specific
                .or_else(|| rates.get(&Scope::Template(self.template)))
                .or_else(|| rates.get(&Scope::Domain))
                .or_else(only_sampler)
                .copied()
        };
        match if rates.is_empty() { None } else { announced() } {
            rate @ Some(_) => (rate, Sampling::Options),
            // Exporters that do not sample send sampler 0.
            None if sampler.is_some_and(|sampler| sampler > 0) => (None, Sampling::UnknownSampler),
            None => (None, Sampling::Unstated),
        }
    }
}
