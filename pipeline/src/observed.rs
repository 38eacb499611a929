//! The counters and the exporters of a run, and how they are told to people.

use flowseer_operators::exporters::Sightings;
use flowseer_operators::tally::{Counter, Tally};
use serde::Serialize;
use tracing::{info, warn};

/// A log or a terminal gets the exporters with problems first, and this many in all.
const MAX_EXPORTERS_SHOWN: usize = 50;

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

    pub fn warn(&self) {
        self.tally.unmatched_warnings().iter().for_each(|warning| warn!("{warning}"));
        let too_old = self.tally.get(Counter::TooOldBytes);
        if too_old > self.tally.get(Counter::ReportedBytes) / 20 {
            warn!(
                "{too_old} bytes were for hours that could no longer be revised: check that receive times do not jump, or raise `devices.revision_hours`"
            );
        }
        let doubtful = self.exporters.iter().filter_map(|(name, seen)| Some((name, seen.warning()?)));
        doubtful.take(MAX_EXPORTERS_SHOWN).for_each(|(name, warning)| warn!("exporter {name}: {warning}"));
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
