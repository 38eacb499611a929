//! A backtest's input from files: flows go through the aggregator, and tables straight to the stages.

use anyhow::{Result, bail};
use flowseer_decoding::message::Format;
use flowseer_decoding::text::cells::Calendar;
use flowseer_operators::aggregate::{Aggregator, Message, Stages};
use flowseer_operators::settings::Settings;
use flowseer_operators::table::VolumesTable;
use flowseer_operators::tally::Counter;
use flowseer_schemas::messages::Rate;

use super::feed::{Feed, MESSAGES_PER_STEP, RatePiece, send};
use super::summary::Input;
use crate::files::recording::{Event, Recording};
use crate::files::table::{self, Point};
use crate::files::{Inputs, Kind, progress_bar};

const RATES_PER_STEP: usize = 8_192;

pub fn replay(inputs: &Inputs, settings: &Settings, stages: Stages, feed: &mut Feed<'_>) -> Result<Input> {
    if !inputs.has_tables() {
        replay_flows(inputs, settings, stages, feed)?;
    } else {
        stages.devices.then(|| replay_volumes(inputs, settings, feed)).transpose()?;
        stages.rates.then(|| replay_rates(inputs, settings.flows.calendar()?, feed)).transpose()?;
    }
    let source = match &inputs.files[..] {
        [(path, _)] => path.file_name().unwrap_or_default().display().to_string(),
        files => format!("{} files", files.len()),
    };
    Ok(Input { source, ..Input::default() })
}

fn replay_flows(inputs: &Inputs, settings: &Settings, stages: Stages, feed: &mut Feed<'_>) -> Result<()> {
    let mut aggregator = Aggregator::new(settings, stages)?;
    let mut messages = 0;
    let mut recording = Recording::open(inputs, settings.flows.calendar()?, &mut |row| {
        feed.folder.set_aside(Counter::UnreadableRows, row)
    })?;
    while let Some((heartbeat, event)) = recording.next()? {
        if let Some(heartbeat) = &heartbeat {
            aggregator.accept(0, Message::Heartbeat(heartbeat))??;
        }
        match event {
            Event::Datagram(packet) => {
                if let Err(fault) = aggregator.accept(0, Message::Datagram(packet.datagram()))? {
                    feed.folder.set_aside(Counter::UndecodableMessages, packet.rejected(fault))?;
                }
                messages += 1;
            }
            Event::Flows(flows) => {
                aggregator.accept(0, Message::Flows(&flows, Format::Raw))??;
                messages += flows.len();
            }
            Event::NotUdp => feed.folder.observed.tally.add(Counter::SkippedPackets, 1),
            Event::Unreadable(rejected) => feed.folder.set_aside(Counter::UndecodableMessages, rejected)?,
        }
        if messages >= MESSAGES_PER_STEP {
            feed.hand_over(aggregator.take([0], 1)?, true)?;
            messages = 0;
        }
    }
    aggregator.finish(0)?;
    feed.hand_over(aggregator.take([0], 1)?, true)?;
    match (feed.folder.observed.tally.get(Counter::Records), &feed.folder.first_rejected) {
        (0, Some(first)) => bail!("the input holds no flow record; {first}"),
        (0, None) => bail!("the input holds no flow record"),
        _ => Ok(()),
    }
}

/// Rows of one device in one hour add up, and an hour with no row is a gap.
fn replay_volumes(inputs: &Inputs, settings: &Settings, feed: &mut Feed<'_>) -> Result<()> {
    let (count, mut points) = table::read(inputs, Kind::Volumes, settings.flows.calendar()?, &mut |row| {
        feed.folder.set_aside(Counter::UnreadableRows, row)
    })?;
    let progress = progress_bar(count, "forecasting");
    let table = VolumesTable::new(&settings.devices);
    while let Some(hour) = points.peek().map(|point| point.time.hour()) {
        let mut volumes = Vec::new();
        while let Some(Point { name, value, .. }) = points.next_if(|point| point.time.hour() == hour)? {
            volumes.push((name, value));
        }
        progress.inc(volumes.len() as u64);
        send(&feed.devices, table.hour(hour, volumes, &mut feed.folder.observed.tally))?;
    }
    Ok(())
}

/// Rows of one stream in one second add up.
fn replay_rates(inputs: &Inputs, calendar: Calendar, feed: &mut Feed<'_>) -> Result<()> {
    let (count, mut points) = table::read(inputs, Kind::Rates, calendar, &mut |row| {
        feed.folder.set_aside(Counter::UnreadableRows, row)
    })?;
    let progress = progress_bar(count, "forecasting");
    let mut batch = Vec::new();
    while let Some(Point { time, name, value: mut flows }) = points.next_if(|_| true)? {
        while let Some(same) = points.next_if(|point| (point.time, &point.name) == (time, &name))? {
            flows = flows.saturating_add(same.value).min(i64::MAX as u64);
        }
        batch.push(Rate { second: time, stream: name, flows });
        if batch.len() >= RATES_PER_STEP || points.peek().is_none() {
            progress.inc(batch.len() as u64);
            send(&feed.rates, RatePiece::Closed(std::mem::take(&mut batch)))?;
        }
    }
    Ok(())
}
