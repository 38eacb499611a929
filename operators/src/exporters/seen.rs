//! What has been seen of each exporter, for people. No result depends on it.

use std::collections::BTreeMap;
use std::fmt;

use flowseer_decoding::datagram::SequenceGap;
use flowseer_decoding::{Address, Sampling};
use serde::Serialize;

/// Further exporters are counted like all others, and not listed.
const MAX_LISTED: usize = 4_096;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Seen {
    pub records: u64,
    pub bytes: u64,
    pub addressless_bytes: u64,
    /// Of the latest record.
    pub sampling_rate: Option<u32>,
    pub sampling_source: Sampling,
    pub unknown_sampler_records: u64,
    /// How far its clock is ahead of receive time, if the format tells.
    pub clock_skew_seconds: Option<i64>,
    pub sequence_gaps: i64,
    pub missed_datagrams: i64,
    pub missed_records: i64,
    /// None if there is no news of them.
    pub missing_templates: Option<Vec<u16>>,
    pub abandoned_sets: u64,
}

impl Seen {
    pub(crate) fn add_gap(&mut self, SequenceGap { gaps, datagrams, records }: SequenceGap) {
        self.sequence_gaps += gaps;
        self.missed_datagrams += datagrams;
        self.missed_records += records;
    }

    fn merge(&mut self, later: &Self) {
        self.records += later.records;
        self.bytes = self.bytes.saturating_add(later.bytes);
        self.unknown_sampler_records += later.unknown_sampler_records;
        self.addressless_bytes = self.addressless_bytes.saturating_add(later.addressless_bytes);
        self.abandoned_sets += later.abandoned_sets;
        self.add_gap(SequenceGap {
            gaps: later.sequence_gaps,
            datagrams: later.missed_datagrams,
            records: later.missed_records,
        });
        if later.records > 0 {
            (self.sampling_rate, self.sampling_source) = (later.sampling_rate, later.sampling_source);
        }
        self.clock_skew_seconds = later.clock_skew_seconds.or(self.clock_skew_seconds);
        self.missing_templates = later.missing_templates.clone().or(self.missing_templates.take());
    }

    /// What makes the exporter's volumes doubtful, and what to do about it.
    pub fn warning(&self) -> Option<&'static str> {
        if self.sampling_source == Sampling::UnknownSampler {
            Some(
                "its records name a sampler whose rate it has not announced, so they are not scaled; set `exporters.default_sampling_rate`",
            )
        } else if self.sampling_rate > Some(crate::normalise::MAX_RATE) {
            Some(
                "its sampling rate is higher than any router's, so its records are left out; set `exporters.sampling_rate`",
            )
        } else if self.addressless_bytes > self.bytes / 2 {
            Some(
                "most of its bytes count for no device, since their records have no IP address: it aggregates by AS or interface, exports only layer 2, cuts its sampled headers too short, or uses elements that flowseer does not know. Add the source and destination addresses to its flow record",
            )
        } else if self.records > 0 && self.bytes == 0 {
            Some(
                "all its records are empty; if they come through goflow2, which drops some counters, send its datagrams to `flowseer collect`",
            )
        } else {
            None
        }
    }
}

impl fmt::Display for Seen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} records, ", self.records)?;
        let source = match self.sampling_source {
            Sampling::Unstated | Sampling::UnknownSampler | Sampling::Scaled | Sampling::Correction => "",
            Sampling::Record => "its records",
            Sampling::Header => "its headers",
            Sampling::Options => "its options",
            Sampling::DefaultSetting => "default_sampling_rate",
            Sampling::OverridingSetting => "sampling_rate",
        };
        match self.sampling_rate {
            Some(rate) => write!(f, "sampling 1:{rate} from {source}")?,
            None if self.sampling_source == Sampling::Scaled => write!(f, "already scaled")?,
            None => write!(f, "no sampling rate")?,
        }
        if let Some(skew) = self.clock_skew_seconds {
            write!(f, ", clock {skew:+} s")?;
        }
        if self.sequence_gaps > 0 {
            let missed = [(self.missed_datagrams, "datagrams"), (self.missed_records, "records")];
            let missed: Vec<_> = missed
                .iter()
                .filter(|(count, _)| *count > 0)
                .map(|(count, unit)| format!("{count} {unit}"))
                .collect();
            write!(f, ", {} never received in {} sequence gaps", missed.join(" and "), self.sequence_gaps)?;
        }
        if let Some(templates) = self.missing_templates.as_ref().filter(|templates| !templates.is_empty()) {
            write!(f, ", templates missing: {templates:?}")?;
        }
        if self.abandoned_sets > 0 {
            write!(f, ", {} data sets given up", self.abandoned_sets)?;
        }
        Ok(())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Sightings(BTreeMap<Address, Seen>);

impl Sightings {
    pub(crate) fn of(&mut self, exporter: Address) -> Option<&mut Seen> {
        (self.0.len() < MAX_LISTED || self.0.contains_key(&exporter))
            .then(|| self.0.entry(exporter).or_default())
    }

    pub fn merge(&mut self, later: &Self) {
        for (&exporter, later) in &later.0 {
            self.of(exporter).into_iter().for_each(|seen| seen.merge(later));
        }
    }

    /// Each exporter under the name that people know it by.
    pub fn iter(&self) -> impl Iterator<Item = (String, &Seen)> {
        self.0.iter().map(|(exporter, seen)| {
            (exporter.specified().map_or("(unnamed)".to_owned(), |known| known.to_string()), seen)
        })
    }
}
