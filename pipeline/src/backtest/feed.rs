//! The way from a backtest's input to its lanes.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use anyhow::{Result, anyhow};
use flowseer_operators::aggregate::Gathered;
use flowseer_operators::devices::ClosedHour;
use flowseer_operators::partial::{DeviceSums, Partial, StreamCounts};
use flowseer_operators::tally::Counter;
use flowseer_schemas::messages::Rate;

use super::folder::Folder;
use crate::observed::Observed;

/// Datagrams, or flows that came without one, between two hand-overs.
pub const MESSAGES_PER_STEP: usize = 16_384;
/// So many pieces wait for a lane at most, and then the input waits.
const WAITING_PIECES: usize = 2;

/// Flows come as partial sums, and tables as windows that are closed already.
#[derive(Clone)]
pub enum Piece<Row, Closed> {
    Partial(Partial<Row>),
    Closed(Closed),
}

pub type DevicePiece = Piece<DeviceSums, Box<ClosedHour>>;
pub type RatePiece = Piece<StreamCounts, Vec<Rate>>;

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

pub fn send<T: Clone>(lanes: &[SyncSender<T>], piece: T) -> Result<()> {
    let mut copies = lanes.iter().zip(std::iter::repeat_n(piece, lanes.len()));
    copies.try_for_each(|(lane, piece)| lane.send(piece).map_err(|_| anyhow!("a lane has stopped")))
}

impl Feed<'_> {
    /// What is not `counted` only warms the lanes up, and shows in no counter.
    pub fn hand_over(&mut self, gathered: Gathered, counted: bool) -> Result<()> {
        let Gathered { sums, counts, report, tally, exporters, abandoned } = gathered;
        if counted {
            self.folder.observed.merge(&Observed { tally, exporters });
            for set in abandoned {
                self.folder.set_aside(Counter::UndecodableMessages, set.into())?;
            }
        }
        send(&self.devices, Piece::Partial(Partial { rows: sums, report: report.clone() }))?;
        send(&self.rates, Piece::Partial(Partial { rows: counts, report }))
    }
}
