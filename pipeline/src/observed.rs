//! The counters and the exporters of a run, and how they are told to people.

use flowseer_operators::exporters::Sightings;
use flowseer_operators::tally::{Counter, Tally};
use schemars::JsonSchema;
use serde::Serialize;
use tracing::{info, warn};

/// A log or a terminal gets the exporters with problems first, and this many in all.
const MAX_EXPORTERS_SHOWN: usize = 50;

/// Something that was late, discarded or matched no device.
#[derive(Serialize, JsonSchema)]
pub struct QualityIssue {
    counter: &'static str,
    meaning: &'static str,
    amount: u64,
    /// Of all records, or of all such bytes.
    share: Option<f64>,
}

pub fn quality(tally: &Tally) -> Vec<QualityIssue> {
    use Counter::*;
    let issue = |(counter, whole): (Counter, Option<Counter>)| {
        let (amount, whole) = (tally.get(counter), whole.map_or(0, |whole| tally.get(whole)));
        let share = (whole > 0).then(|| amount as f64 / whole as f64);
        QualityIssue { counter: counter.name(), meaning: counter.meaning(), amount, share }
    };
    [
        (LateRecords, Some(Records)),
        (ShiftedRecords, Some(Records)),
        (ImplausibleRecords, Some(Records)),
        (UndecodableMessages, None),
        (UnreadableRows, None),
        (LostMessages, None),
        (UnmatchedIpv4Bytes, Some(Ipv4Bytes)),
        (UnmatchedIpv6Bytes, Some(Ipv6Bytes)),
        (AddresslessBytes, Some(ReportedBytes)),
        (TooOldBytes, Some(ReportedBytes)),
        (OverDeviceLimitBytes, Some(ReportedBytes)),
    ]
    .map(issue)
    .into()
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Observed {
    #[serde(rename = "counters")]
    pub tally: Tally,
    pub exporters: Sightings,
}

impl Observed {
    pub fn merge(&mut self, later: &Self) {
        self.tally.merge(&later.tally);
        self.exporters.merge(&later.exporters);
    }

    pub fn exporter_lines(&self) -> Vec<String> {
        let mut exporters: Vec<_> = self.exporters.iter().collect();
        exporters.sort_by_key(|(_, seen)| {
            seen.sequence_gaps == 0
                && seen.missing_templates.as_ref().is_none_or(Vec::is_empty)
                && seen.warning().is_none()
        });
        let mut lines: Vec<_> = exporters
            .iter()
            .take(MAX_EXPORTERS_SHOWN)
            .map(|(name, seen)| format!("exporter {name}: {seen}"))
            .collect();
        lines.extend(
            exporters
                .len()
                .checked_sub(MAX_EXPORTERS_SHOWN + 1)
                .map(|more| format!("and {} more exporters", more + 1)),
        );
        lines
    }

    pub fn exporter_warnings(&self) -> impl Iterator<Item = String> {
        let doubtful = self
            .exporters
            .iter()
            .filter_map(|(name, seen)| Some(format!("exporter {name}: {}", seen.warning()?)));
        doubtful.take(MAX_EXPORTERS_SHOWN)
    }

    pub fn warn(&self) {
        self.tally
            .unmatched_warnings()
            .into_iter()
            .chain(self.exporter_warnings())
            .for_each(|warning| warn!("{warning}"));
        let too_old = self.tally.get(Counter::TooOldBytes);
        if too_old > self.tally.get(Counter::ReportedBytes) / 20 {
            warn!(
                "{too_old} bytes were for hours that could no longer be revised: check that receive times do not jump, or raise `devices.revision_hours`"
            );
        }
    }

    /// Returns whether there was anything to tell.
    pub fn log(&self) -> bool {
        let counters: Vec<_> =
            self.tally.iter().map(|(counter, amount)| format!("{}={amount}", counter.name())).collect();
        if !counters.is_empty() {
            info!("since the start: {}", counters.join(" "));
        }
        self.exporter_lines().iter().for_each(|line| info!("{line}"));
        self.warn();
        !counters.is_empty()
    }
}

impl flowseer_kafka::worker::Observations for Observed {
    fn counters(&self) -> Vec<(&'static str, u64)> {
        self.tally.iter().map(|(counter, amount)| (counter.name(), amount)).collect()
    }
}
