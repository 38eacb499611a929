//! The way from a backtest's input to its stages.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use anyhow::{Result, anyhow};
use flowseer_operators::aggregate::Aggregated;
use flowseer_operators::tally::Counter;
use flowseer_schemas::messages::Rate;
use flowseer_state::sums::{DeviceSums, RateCounts};

use super::folder::Folder;
use crate::observed::Observed;

/// Datagrams, or flows that came without one, between two hand-overs.
pub const MESSAGES_PER_STEP: usize = 16_384;
/// So many pieces wait for a stage at most, and then the input waits.
const WAITING_PIECES: usize = 2;

/// The sums for each shard, in order.
pub type DevicePiece = Vec<DeviceSums>;

#[derive(Clone)]
pub enum RatePiece {
    Counts(Vec<RateCounts>),
    /// From a table, whose seconds are closed already.
    Closed(Vec<Rate>),
}

pub struct Feed<'a> {
    pub folder: &'a mut Folder,
    pub devices: Vec<SyncSender<DevicePiece>>,
    pub rates: Vec<SyncSender<RatePiece>>,
}

pub fn channel<T>(senders: &mut Vec<SyncSender<T>>) -> Receiver<T> {
    let (sender, receiver) = sync_channel(WAITING_PIECES);
    senders.push(sender);
    receiver
}

pub fn send<T: Clone>(stages: &[SyncSender<T>], piece: T) -> Result<()> {
    let mut copies = stages.iter().zip(std::iter::repeat_n(piece, stages.len()));
    copies.try_for_each(|(stage, piece)| stage.send(piece).map_err(|_| anyhow!("a stage has stopped")))
}

impl Feed<'_> {
    /// What is not `counted` only warms the stages up, and shows in no counter.
    pub fn hand_over(&mut self, mut aggregated: Aggregated, counted: bool) -> Result<()> {
        send(&self.devices, aggregated.device_sums())?;
        send(&self.rates, RatePiece::Counts(aggregated.rate_counts()))?;
        if counted {
            let Aggregated { tally, exporters, abandoned, .. } = aggregated;
            self.folder.observed.merge(&Observed { tally, exporters, ..Observed::default() });
            for set in abandoned {
                self.folder.set_aside(Counter::UndecodableMessages, set.into())?;
            }
        }
        Ok(())
    }
}
