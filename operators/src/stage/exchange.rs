//! What the shards have told each other in the rounds of a close.
//!
//! A contribution follows from the shard's frozen input alone. So a worker that takes over a shard in mid-close makes
//! the same ones again, and the others may already have used them.

use std::collections::BTreeMap;

use flowseer_schemas::{Hour, SHARDS};
use flowseer_state::Changes;
use flowseer_state::devices::{Contribution, Round};

use crate::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RoundName {
    FirstHour,
    Summary,
    Overlap,
    Bands,
    Volumes,
}

fn name(round: &Round) -> RoundName {
    match round {
        Round::FirstHour(_) => RoundName::FirstHour,
        Round::Summary(_) => RoundName::Summary,
        Round::Overlap(_) => RoundName::Overlap,
        Round::Bands(..) => RoundName::Bands,
        Round::Volumes(_) => RoundName::Volumes,
    }
}

/// No shard can be more than one close ahead of another, so two closes' slots are enough.
type Slot = (RoundName, i64, u32);

fn slot(round: RoundName, close: Hour, shard: u32) -> Slot {
    (round, close.0.rem_euclid(2), shard)
}

#[derive(Default)]
pub struct Exchange {
    contributions: BTreeMap<Slot, Contribution>,
    /// Whether other workers have shards, and have to be told.
    pub is_shared: bool,
    pub outgoing: Changes,
}

impl Exchange {
    pub fn hear(&mut self, contribution: Contribution) {
        let slot = slot(name(&contribution.round), contribution.close, contribution.shard);
        if self.contributions.get(&slot).is_none_or(|known| known.close < contribution.close) {
            self.contributions.insert(slot, contribution);
        }
    }

    fn get(&self, round: RoundName, close: Hour, shard: u32) -> Option<&Round> {
        self.contributions
            .get(&slot(round, close, shard))
            .filter(|known| known.close == close)
            .map(|known| &known.round)
    }

    /// Makes one of this worker's shards known to all, unless a predecessor has.
    pub fn contribute(&mut self, close: Hour, shard: usize, round: Round) -> Result<()> {
        let contribution = Contribution { shard: shard as u32, close, round };
        let (round, parity, shard) = slot(name(&contribution.round), close, contribution.shard);
        if self.is_shared && self.get(round, close, shard).is_none() {
            self.outgoing.put(format!("round/{}/{parity}/{shard}", round as u8), &contribution)?;
        }
        self.hear(contribution);
        Ok(())
    }

    /// All shards' contributions to a round, in order of shard, once they are there.
    pub fn all<T: ?Sized>(
        &self,
        round: RoundName,
        close: Hour,
        part: fn(&Round) -> Option<&T>,
    ) -> Option<Vec<&T>> {
        (0..SHARDS as u32).map(|shard| self.get(round, close, shard).and_then(part)).collect()
    }

    /// The shards that have not contributed to a round.
    pub fn missing(&self, round: RoundName, close: Hour) -> Vec<u32> {
        (0..SHARDS as u32).filter(|&shard| self.get(round, close, shard).is_none()).collect()
    }
}
