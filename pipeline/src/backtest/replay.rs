//! Feeds a backtest's lanes: flows through the aggregator and the windows, tables straight in.

use anyhow::{Result, bail};
use flowseer_decoding::message::Format;
use flowseer_decoding::text::cells::Calendar;
use flowseer_operators::aggregate::{Aggregator, Gathered, Lanes, Message};
use flowseer_operators::device::Device;
use flowseer_operators::devices::{ClosedHour, HourWindows, Traffic};
use flowseer_operators::partial::Partial;
use flowseer_operators::rates::SecondWindows;
use flowseer_operators::settings::Settings;
use flowseer_operators::tally::Counter;
use flowseer_schemas::messages::Rate;

use super::Backtest;
use crate::files::recording::{Event, Recording};
use crate::files::table::{self, Point};
use crate::files::{Inputs, Kind, progress_bar};
use crate::observed::Observed;

/// Datagrams, or flows that came without one.
const MESSAGES_PER_STEP: usize = 8_192;
const RATES_PER_STEP: usize = 8_192;

impl Backtest {
    pub fn replay_flows(&mut self, inputs: &Inputs, settings: &Settings, lanes: Lanes) -> Result<()> {
        let mut aggregator = Aggregator::new(settings, lanes)?;
        let mut recording = Recording::open(inputs, settings.flows.calendar()?, &mut |row| {
            self.folder.set_aside(Counter::UnreadableRows, row)
        })?;
        let (mut windows, mut messages) =
            ((HourWindows::new(settings), SecondWindows::new(&settings.rates)), 0);
        while let Some((heartbeat, event)) = recording.next()? {
            if let Some(heartbeat) = &heartbeat {
                aggregator.accept(0, Message::Heartbeat(heartbeat))??;
            }
            match event {
                Event::Datagram(packet) => {
                    if let Err(fault) = aggregator.accept(0, Message::Datagram(packet.datagram()))? {
                        self.folder.set_aside(Counter::UndecodableMessages, packet.rejected(fault))?;
                    }
                    messages += 1;
                }
                Event::Flows(flows) => {
                    aggregator.accept(0, Message::Flows(&flows, Format::Raw))??;
                    messages += flows.len();
                }
                Event::NotUdp => self.folder.observed.tally.add(Counter::SkippedPackets, 1),
                Event::Unreadable(rejected) => {
                    self.folder.set_aside(Counter::UndecodableMessages, rejected)?
                }
            }
            if messages >= MESSAGES_PER_STEP {
                self.close_windows(aggregator.drain(0, 1)?, &mut windows, false)?;
                messages = 0;
            }
        }
        aggregator.finish(0)?;
        self.close_windows(aggregator.drain(0, 1)?, &mut windows, true)?;
        match (self.folder.observed.tally.get(Counter::Records), &self.folder.first_rejected) {
            (0, Some(first)) => bail!("the input holds no flow record; {first}"),
            (0, None) => bail!("the input holds no flow record"),
            _ => Ok(()),
        }
    }

    fn close_windows(
        &mut self,
        gathered: Gathered,
        (hours, seconds): &mut (HourWindows, SecondWindows),
        at_end: bool,
    ) -> Result<()> {
        let Gathered { sums, counts, report, tally, exporters, abandoned } = gathered;
        self.folder.observed.merge(&Observed { tally, exporters });
        abandoned
            .into_iter()
            .try_for_each(|set| self.folder.set_aside(Counter::UndecodableMessages, set.into()))?;
        if let Some(lane) = &mut self.devices {
            hours.accept(Partial { rows: sums, report: report.clone() }, &lane.forecaster);
            let next = if at_end { HourWindows::drain_next } else { HourWindows::close_next };
            while let Some(output) = next(hours, &mut lane.forecaster)? {
                lane.write(output, &mut self.folder)?;
            }
        }
        if let Some(lane) = &mut self.rates {
            seconds.accept(Partial { rows: counts, report });
            let next = if at_end { SecondWindows::drain_next } else { SecondWindows::close_next };
            while let Some(rates) = next(seconds, &mut self.folder.observed.tally) {
                lane.observe(rates, &mut self.folder)?;
            }
        }
        Ok(())
    }

    /// Rows of one device in one hour add up, and an hour with no row is a gap.
    pub fn replay_volumes(&mut self, inputs: &Inputs, calendar: Calendar) -> Result<()> {
        let Self { devices: Some(lane), folder, .. } = self else { return Ok(()) };
        let (count, mut points) = table::read(inputs, Kind::Volumes, calendar, &mut |row| {
            folder.set_aside(Counter::UnreadableRows, row)
        })?;
        let (progress, mut next) = (progress_bar(count, "forecasting"), None);
        while let Some(hour) = points.peek().map(|point| next.unwrap_or(point.time.hour())) {
            let mut closed = ClosedHour { hour, ..ClosedHour::default() };
            while let Some(Point { name, value, .. }) = points.next_if(|point| point.time.hour() == hour)? {
                closed.observed = Some(1.0);
                closed
                    .traffic
                    .entry((Device::Named(name), hour))
                    .or_default()
                    .add(Traffic { bytes: value, sent: true });
                progress.inc(1);
            }
            let output = lane.forecaster.close(closed)?;
            lane.write(output, folder)?;
            next = Some(hour + 1);
        }
        Ok(())
    }

    /// Rows of one stream in one second add up.
    pub fn replay_rates(&mut self, inputs: &Inputs, calendar: Calendar) -> Result<()> {
        let Self { rates: Some(lane), folder, .. } = self else { return Ok(()) };
        let (count, mut points) = table::read(inputs, Kind::Rates, calendar, &mut |row| {
            folder.set_aside(Counter::UnreadableRows, row)
        })?;
        let (progress, mut batch) = (progress_bar(count, "forecasting"), Vec::new());
        while let Some(Point { time, name, value: mut flows }) = points.next_if(|_| true)? {
            while let Some(same) = points.next_if(|point| (point.time, &point.name) == (time, &name))? {
                flows = flows.saturating_add(same.value).min(i64::MAX as u64);
            }
            batch.push(Rate { second: time, stream: name, flows });
            if batch.len() >= RATES_PER_STEP || points.peek().is_none() {
                progress.inc(batch.len() as u64);
                lane.observe(std::mem::take(&mut batch), folder)?;
            }
        }
        Ok(())
    }
}
