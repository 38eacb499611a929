//! What a backtest is asked for, and what its stages have met on the way.

use std::ops::Range;

use flowseer_operators::settings::Settings;
use flowseer_operators::tally::Tally;
use flowseer_schemas::Second;
use flowseer_schemas::messages::Gap;

use crate::observed::Overlaps;

/// So many gaps and anomalies are listed. The tables have them all.
pub const LISTED: usize = 100;

pub struct Plan {
    pub settings: Settings,
    /// The output is that of this time.
    pub stretch: Range<Second>,
    pub score_from: Option<Second>,
    pub capacity: Option<u64>,
}

/// What a stage has met, whatever its models.
#[derive(Default)]
pub struct Trace {
    pub tally: Tally,
    pub overlaps: Overlaps,
    pub covered: Option<Range<Second>>,
    pub gaps: Vec<Gap>,
}

impl Trace {
    pub fn cover(&mut self, seconds: Range<Second>) {
        self.covered.get_or_insert(seconds.clone()).end = seconds.end;
    }

    pub fn note_gaps(&mut self, gaps: impl IntoIterator<Item = Gap>, stretch: &Range<Second>) {
        self.gaps.extend(gaps.into_iter().filter(|gap| gap.start < stretch.end && gap.end > stretch.start));
    }
}
