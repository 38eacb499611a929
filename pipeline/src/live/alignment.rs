//! Watermark alignment: keeps the input partitions close together in event time. The stages have to hold the sums of
//! one that runs ahead, so that one is paused.
//!
//! Workers tell each other how far they are in the notes beside their committed offsets.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use flowseer_kafka::worker::Input;
use flowseer_schemas::{Hour, Millis, Second};

const MAX_LEAD_SECONDS: i64 = 6 * Hour::SECONDS;
const ASK_INTERVAL: Duration = Duration::from_millis(100);

/// How far a partition has been read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    /// It may be anywhere, so it counts as being where this worker began.
    Unknown,
    At(Second),
    /// It waits with a message of this receive time, whose exporter may come from another partition.
    Held(Millis),
    /// It has been read up to this offset, where it ended.
    Idle {
        end: i64,
    },
}

impl Progress {
    pub fn note(self) -> String {
        match self {
            Self::Unknown => String::new(),
            Self::At(second) => second.0.to_string(),
            Self::Held(received) => format!("held {}", received.0),
            Self::Idle { end } => format!("idle {end}"),
        }
    }

    pub fn from_note(note: &str) -> Self {
        let (kind, number) = note.split_once(' ').unwrap_or(("", note));
        match (kind, number.parse()) {
            ("", Ok(second)) => Self::At(Second(second)),
            ("held", Ok(due)) => Self::Held(Millis(due)),
            ("idle", Ok(end)) => Self::Idle { end },
            _ => Self::Unknown,
        }
    }

    fn second(self) -> Option<Second> {
        match self {
            Self::At(second) => Some(second),
            Self::Held(received) => Some(received.second()),
            Self::Unknown | Self::Idle { .. } => None,
        }
    }
}

#[derive(Default)]
pub struct WatermarkAlignment {
    began: Option<Second>,
    others: Vec<Progress>,
    asked: Option<Instant>,
    /// The partitions that have to be paused.
    pub ahead: BTreeSet<u32>,
}

impl WatermarkAlignment {
    pub fn update(&mut self, own: &BTreeMap<u32, Progress>, partitions: u32, input: &Input<'_>) {
        let seconds = own.values().filter_map(|progress| progress.second());
        let (Some(earliest), Some(furthest)) = (seconds.clone().min(), seconds.max()) else {
            return self.ahead.clear();
        };
        let began = *self.began.get_or_insert(earliest);
        self.others.resize((partitions as usize).saturating_sub(own.len()), Progress::Unknown);
        // Idleness ends without notice, so it is asked about as if it were far behind.
        let is_close =
            |other: &Progress| other.second().is_some_and(|second| furthest - second < MAX_LEAD_SECONDS / 2);
        let interval = if self.ahead.is_empty() { 10 * ASK_INTERVAL } else { ASK_INTERVAL };
        if !self.others.iter().all(is_close) && self.asked.is_none_or(|asked| asked.elapsed() > interval) {
            if let Some(notes) = input.notes((0..partitions).filter(|partition| !own.contains_key(partition)))
            {
                self.others = notes.values().map(|note| Progress::from_note(note)).collect();
            }
            self.asked = Some(Instant::now());
        }
        let active =
            own.values().chain(&self.others).filter(|progress| !matches!(progress, Progress::Idle { .. }));
        let slowest = active.map(|progress| progress.second().unwrap_or(began)).min().unwrap_or(earliest);
        for (&partition, &progress) in own {
            // Resuming fetches anew, so it waits until there is room for more than a few messages.
            let limit = if self.ahead.remove(&partition) { MAX_LEAD_SECONDS / 2 } else { MAX_LEAD_SECONDS };
            if progress.second().is_some_and(|second| second - slowest > limit) {
                self.ahead.insert(partition);
            }
        }
    }
}
