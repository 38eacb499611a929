//! Keeps the input partitions close together in time. A lane has to hold the sums of one that runs ahead, so
//! that one is paused. Workers tell each other how far they are in the notes beside their committed offsets.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::Result;
use flowseer_schemas::{Hour, Second};

use crate::kafka::worker::Input;

const MAX_LEAD_SECONDS: i64 = 6 * Hour::SECONDS;
const ASK_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// It may be anywhere, so it counts as being where this worker began.
    Unknown,
    At(Second),
    Idle,
}

impl Standing {
    pub fn note(self) -> String {
        match self {
            Self::Unknown => String::new(),
            Self::At(second) => second.0.to_string(),
            Self::Idle => "idle".to_owned(),
        }
    }

    fn from_note(note: &str) -> Self {
        note.parse().map_or(if note == "idle" { Self::Idle } else { Self::Unknown }, |second| {
            Self::At(Second(second))
        })
    }
}

#[derive(Default)]
pub struct Pace {
    began: Option<Second>,
    others: Vec<Standing>,
    asked: Option<Instant>,
    paused: BTreeSet<u32>,
}

impl Pace {
    pub fn keep(&mut self, own: &BTreeMap<u32, Standing>, partitions: u32, input: &Input<'_>) -> Result<()> {
        let times = own
            .values()
            .filter_map(|standing| if let Standing::At(second) = standing { Some(*second) } else { None });
        let (Some(earliest), Some(furthest)) = (times.clone().min(), times.max()) else {
            return self.resume_all(input);
        };
        let began = *self.began.get_or_insert(earliest);
        let slowest_of = |standings: &mut dyn Iterator<Item = &Standing>| {
            let time = |standing: &Standing| match *standing {
                Standing::Unknown => Some(began),
                Standing::At(second) => Some(second),
                Standing::Idle => None,
            };
            standings.filter_map(time).min()
        };
        self.others.resize((partitions as usize).saturating_sub(own.len()), Standing::Unknown);
        // Idleness ends without notice, so it is asked about as if it were far behind.
        let in_doubt = self
            .others
            .iter()
            .any(|other| !matches!(other, Standing::At(second) if furthest - *second < MAX_LEAD_SECONDS / 2));
        let interval = if self.paused.is_empty() { 10 * ASK_INTERVAL } else { ASK_INTERVAL };
        if in_doubt && self.asked.is_none_or(|asked| asked.elapsed() > interval) {
            if let Some(notes) = input.notes((0..partitions).filter(|partition| !own.contains_key(partition)))
            {
                self.others = notes.iter().map(|note| Standing::from_note(note)).collect();
            }
            self.asked = Some(Instant::now());
        }
        let slowest = slowest_of(&mut own.values().chain(&self.others)).unwrap_or(earliest);
        for (&partition, &standing) in own {
            // Resuming fetches anew, so it waits until there is room for more than a few messages.
            let was_paused = self.paused.remove(&partition);
            let limit = if was_paused { MAX_LEAD_SECONDS / 2 } else { MAX_LEAD_SECONDS };
            let paused = matches!(standing, Standing::At(second) if second - slowest > limit);
            self.paused.extend(paused.then_some(partition));
            if paused != was_paused {
                input.set_paused(partition, paused)?;
            }
        }
        Ok(())
    }

    fn resume_all(&mut self, input: &Input<'_>) -> Result<()> {
        Ok(std::mem::take(&mut self.paused)
            .into_iter()
            .try_for_each(|partition| input.set_paused(partition, false))?)
    }
}
