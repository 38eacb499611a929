//! The counters and the exporters of a run, and how they are told to people.

use flowseer_operators::exporters::Sightings;
use flowseer_operators::tally::{Counter, Tally};
use flowseer_schemas::messages::Overlap;
use schemars::JsonSchema;
use serde::Serialize;
use tracing::{info, warn};

/// A log or a terminal gets the exporters with problems first, and this many in all.
const MAX_EXPORTERS_SHOWN: usize = 50;
const MAX_OVERLAPS: usize = 200;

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
        let amount = tally.get(counter);
        let whole = whole.map_or(0, |whole| tally.get(whole));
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
        (OverGroupLimitBytes, None),
    ]
    .map(issue)
    .into()
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Observed {
    #[serde(rename = "counters")]
    pub tally: Tally,
    pub exporters: Sightings,
    pub overlaps: Overlaps,
}

/// The totals of each pair of observation points, with the most bytes first.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Overlaps(pub Vec<Overlap>);

impl Overlaps {
    pub fn add(&mut self, later: &[Overlap]) {
        for more in later {
            match self.0.iter_mut().find(|known| (&known.point, &known.with) == (&more.point, &more.with)) {
                Some(known) => {
                    known.bytes = known.bytes.saturating_add(more.bytes);
                    known.duplicate_bytes = known.duplicate_bytes.saturating_add(more.duplicate_bytes);
                    known.suspected = more.suspected;
                }
                None => self.0.push(more.clone()),
            }
        }
        self.0.sort_by_key(|overlap| std::cmp::Reverse((overlap.suspected, overlap.duplicate_bytes)));
        self.0.truncate(MAX_OVERLAPS);
    }

    fn lines(&self) -> impl Iterator<Item = String> {
        self.0.iter().filter(|overlap| !overlap.suspected).take(MAX_EXPORTERS_SHOWN).map(
            |Overlap { point, with, bytes, duplicate_bytes, .. }| {
                let percent = 100.0 * *duplicate_bytes as f64 / *bytes as f64;
                format!(
                    "{point} and {with} overlap by {percent:.0}%: {duplicate_bytes} bytes are counted once"
                )
            },
        )
    }

    fn warnings(&self) -> impl Iterator<Item = String> {
        self.0.iter().filter(|overlap| overlap.suspected).take(MAX_EXPORTERS_SHOWN).map(|Overlap { point, with, .. }| {
            format!(
                "{point} and {with} report the same bytes for most devices, and no flow in common, so they are added up. If a \
                 proxy or NAT lies between them, give each its own `exporters.layer`"
            )
        })
    }
}

impl Observed {
    pub fn merge(&mut self, later: &Self) {
        self.tally.merge(&later.tally);
        self.exporters.merge(&later.exporters);
        self.overlaps.add(&later.overlaps.0);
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
        lines.extend(self.overlaps.lines());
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
            .chain(self.overlaps.warnings())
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
