//! Several captures as one stream in order of time, with the heartbeats that a recording gets.
//!
//! `produce` and `backtest` both read through this, so a file and its topic have the same gaps.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use flowseer_operators::netflow::is_flow_export;
use flowseer_schemas::raw::Heartbeat;
use flowseer_schemas::{Millis, Second};
use indicatif::ProgressBar;

use super::capture::{CaptureReader, Frame, Packet};
use super::{Kind, Rejected, cannot_read};

/// Files are opened when their time comes, so this bounds only those that overlap.
const MAX_OPEN_FILES: usize = 512;

pub enum Event {
    /// The heartbeat goes to every partition first. Each new second has one, so all partitions keep
    /// the file's progress and agree with it on which records are late.
    Datagram {
        packet: Packet,
        heartbeat: Option<Heartbeat>,
    },
    NotUdp,
    Unreadable(Rejected),
}

pub struct Recording {
    /// By the time of their first datagram.
    waiting: VecDeque<(Millis, PathBuf)>,
    /// Each open file with its next frame, by that frame's time and then by the order of opening.
    open: BTreeMap<(Millis, usize), (Frame, Box<CaptureReader>)>,
    opened: usize,
    last_heartbeat: Option<Second>,
    progress: ProgressBar,
}

impl Recording {
    pub fn open(paths: &[PathBuf]) -> Result<Self> {
        let mut waiting = Vec::new();
        for path in paths {
            ensure!(super::kind(path)? == Kind::Capture, "{} is not a pcap file", path.display());
            let mut frames =
                CaptureReader::open(path, &ProgressBar::hidden()).with_context(|| cannot_read(path))?;
            let first = frames
                .find_map(|frame| if let Frame::Udp(packet) = frame { Some(packet.received) } else { None });
            waiting.push((first.unwrap_or_default(), path.clone()));
        }
        waiting.sort();
        let progress = super::reading_bar(paths)?;
        Ok(Self { waiting: waiting.into(), open: BTreeMap::new(), opened: 0, last_heartbeat: None, progress })
    }

    pub fn next(&mut self) -> Result<Option<Event>> {
        let is_due = |open: &BTreeMap<(Millis, usize), _>, first: Millis| {
            open.keys().next().is_none_or(|&(next, _)| first <= next)
        };
        while let Some((first, path)) = self.waiting.pop_front_if(|(first, _)| is_due(&self.open, *first)) {
            ensure!(
                self.open.len() < MAX_OPEN_FILES,
                "more than {MAX_OPEN_FILES} files overlap in time at {first}"
            );
            let reader = CaptureReader::open(&path, &self.progress).with_context(|| cannot_read(&path))?;
            self.opened += 1;
            self.queue((first, self.opened), Box::new(reader));
        }
        let Some((place, (frame, reader))) = self.open.pop_first() else { return Ok(None) };
        self.queue(place, reader);
        Ok(Some(match frame {
            Frame::Udp(packet) => Event::Datagram { heartbeat: self.heartbeat_for(&packet), packet },
            Frame::NotUdp => Event::NotUdp,
            Frame::Unreadable(rejected) => Event::Unreadable(rejected),
        }))
    }

    fn queue(&mut self, (time, file): (Millis, usize), mut reader: Box<CaptureReader>) {
        if let Some(frame) = reader.next() {
            let time = if let Frame::Udp(packet) = &frame { packet.received } else { time };
            self.open.insert((time, file), (frame, reader));
        }
    }

    fn heartbeat_for(&mut self, packet: &Packet) -> Option<Heartbeat> {
        let second = Some(packet.received.second());
        (second > self.last_heartbeat && is_flow_export(packet.datagram().payload)).then(|| {
            self.last_heartbeat = second;
            Heartbeat::Recorded { at: packet.received }
        })
    }
}
