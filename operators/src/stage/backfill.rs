//! History from a table, which fills the hours that a shard has none of.
//!
//! Shards have to agree on which hours have a threshold. So a batch waits until a close finds it whole on all of them.

use std::collections::BTreeMap;

use flowseer_schemas::{Hour, Millis};
use flowseer_state::devices::{Backfilled, CloseLog, PastHour, WaitingHour, keys};
use flowseer_state::{Changes, State, Waiting};

use crate::Result;
use crate::history::History;

/// Of all shards together. One worker can publish so many in a close's transaction.
pub const MAX_WAITING_VOLUMES: usize = 10_000_000;

pub struct Backfill {
    shard: usize,
    waiting: Waiting<WaitingHour>,
    waiting_volumes: usize,
    filled: Backfilled,
    /// The newest batch that the present close takes in.
    taking: Option<Millis>,
}

impl Backfill {
    /// `close` is the earliest that may take it in. Returns false if its volumes are left out, for want of room. Its
    /// threshold is always kept, since the other shards have it too.
    pub fn accept(&mut self, close: Hour, mut piece: PastHour, changes: &mut Changes) -> Result<bool> {
        // Twice a shard's share, since devices are not spread quite evenly.
        let has_room =
            self.waiting_volumes + piece.volumes.len() <= 2 * MAX_WAITING_VOLUMES / flowseer_schemas::SHARDS;
        piece.volumes.retain(|_| has_room);
        self.waiting_volumes += piece.volumes.len();
        self.waiting.push(WaitingHour(close, piece), changes)?;
        Ok(has_room)
    }

    /// The newest batch that is whole for this close.
    pub fn newest_batch(&self, close: Hour) -> Option<Millis> {
        self.waiting
            .iter()
            .filter(|WaitingHour(from, piece)| piece.is_last && *from <= close)
            .map(|waiting| waiting.1.batch)
            .max()
    }

    /// Adds the batches up to `batch` to the history and to the close's log, from the `oldest` hour on of which the
    /// history can tell whether it is a gap. They stay stored until the close ends.
    pub fn apply(&mut self, batch: Option<Millis>, oldest: Hour, history: &mut History, log: &mut CloseLog) {
        self.taking = batch;
        let mut hours = BTreeMap::<Hour, (&PastHour, Vec<_>)>::new();
        for WaitingHour(_, piece) in self.waiting.iter().filter(|waiting| Some(waiting.1.batch) <= batch) {
            let hour = piece.threshold.hour;
            if (oldest..log.close).contains(&hour) && history.threshold(hour).is_none() {
                // Of two tables with the same hour, the first counts.
                let (first, volumes) = hours.entry(hour).or_insert((piece, Vec::new()));
                volumes.extend(piece.volumes.iter().filter(|_| first.batch == piece.batch).cloned());
            }
        }
        for (hour, (piece, volumes)) in hours {
            history.set_thresholds(&[piece.threshold]);
            history.add(hour, hour, &volumes);
            log.thresholds.push(piece.threshold);
            log.additions.extend((!volumes.is_empty()).then_some((hour, volumes)));
            self.filled.0.insert(hour);
        }
    }

    /// Whether the hour came from a table, which has all its bytes already.
    pub fn has_filled(&self, hour: Hour) -> bool {
        self.filled.0.contains(&hour)
    }

    /// An hour that had not closed before `close` goes on waiting, since it may yet turn out to be a gap.
    pub fn end_close(&mut self, close: Hour, oldest_revisable: Hour, changes: &mut Changes) -> Result<()> {
        let batch = self.taking.take();
        let taken = self.waiting.take(
            |WaitingHour(_, piece)| Some(piece.batch) <= batch && piece.threshold.hour < close,
            changes,
        );
        self.waiting_volumes -= taken.iter().map(|waiting| waiting.1.volumes.len()).sum::<usize>();
        if !self.filled.0.is_empty() {
            self.filled.0 = self.filled.0.split_off(&oldest_revisable);
            changes.put(keys::backfilled(self.shard), &self.filled)?;
        }
        Ok(())
    }

    pub fn restore(state: &State, shard: usize) -> Result<Self> {
        let waiting = Waiting::<WaitingHour>::restore(state, format!("{shard}/history/"))?;
        Ok(Self {
            shard,
            waiting_volumes: waiting.iter().map(|waiting| waiting.1.volumes.len()).sum(),
            waiting,
            filled: flowseer_state::get(state, &keys::backfilled(shard))?,
            taking: None,
        })
    }
}
