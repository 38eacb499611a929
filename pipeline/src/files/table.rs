//! Tables of series that are already aggregated: `time,device,bytes`, `time,group,bytes` with an optional `direction`,
//! and `time,flows` with an optional `stream`.

use std::sync::Arc;

use anyhow::{Result, ensure};
use flowseer_decoding::text::cells::{self, Calendar, Unclear};
use flowseer_decoding::text::rows::{Header, Row};
use flowseer_schemas::messages::{Direction, Rate};
use flowseer_schemas::{Hour, Second};
use serde::{Deserialize, Serialize};

use super::reading::{Reading, Reject};
use super::sorter::{Sorted, Sorter};
use super::{Inputs, Kind, cannot_read};

const MAX_NAME_BYTES: usize = 1_024;
/// Over 250 Tbit/s.
const MAX_LOAD_BYTES: u64 = 10_000_000_000_000_000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Point {
    pub time: Second,
    /// The device, the group or the stream.
    pub name: Arc<str>,
    pub direction: Option<Direction>,
    pub value: u64,
}

pub(super) struct Layout {
    pub kind: Kind,
    time: usize,
    name: Option<usize>,
    direction: Option<usize>,
    value: usize,
}

impl Layout {
    pub fn of(header: &Header) -> Option<Self> {
        // The last two are what a backtest's own files call it.
        let time = header.find(&["time", "timestamp", "hour", "second"])?;
        let (kind, name, value) =
            match (header.find(&["device"]), header.find(&["group"]), header.find(&["bytes"])) {
                (name @ Some(_), _, Some(value)) => (Kind::Volumes, name, value),
                (None, name @ Some(_), Some(value)) => (Kind::Loads, name, value),
                // Hourly rows with a column misnamed must not pass for a table of rates.
                (None, _, None) => (Kind::Rates, header.find(&["stream"]), header.find(&["flows"])?),
                _ => return None,
            };
        let direction = header.find(&["direction"]).filter(|_| kind == Kind::Loads);
        Some(Self { kind, time, name, direction, value })
    }

    fn point(&self, row: &Row<'_>, calendar: Calendar) -> Result<Point, Unclear> {
        row.require_cells(0)?;
        let time = calendar.time(row.cell(self.time)?)?.second();
        let value = row.cell(self.value)?;
        let value = if self.kind == Kind::Loads { cells::rounded(value)? } else { cells::count(value)? };
        if self.kind == Kind::Loads && value > MAX_LOAD_BYTES {
            return Err(format!(
                "{value} bytes are more than any link carries; a counter may have been reset"
            )
            .into());
        }
        let name = self.name.map_or(Ok("all"), |column| row.cell(column))?;
        if name.len() > MAX_NAME_BYTES {
            return Err(format!("its name is longer than {MAX_NAME_BYTES} bytes").into());
        }
        let direction = match self.direction.map_or(Ok(""), |column| row.text(column))? {
            "" => None,
            text => {
                let known =
                    Direction::BOTH.into_iter().find(|direction| text.eq_ignore_ascii_case(direction.name()));
                Some(known.ok_or_else(|| format!("its direction is {text:?}, and not `in` or `out`"))?)
            }
        };
        Ok(Point { time, name: name.into(), direction, value })
    }
}

/// A table's points in order of time, then name.
pub struct Series {
    pub count: u64,
    points: Sorted<Point>,
}

/// Each device with its bytes. A device may come more than once.
pub type HourRows = Vec<(Arc<str>, u64)>;

impl Series {
    pub fn new(points: Sorter<Point>) -> Result<Self> {
        Ok(Self { count: points.len, points: points.finish()? })
    }

    pub fn next_hour(&mut self) -> Result<Option<(Hour, HourRows)>> {
        let Some(hour) = self.points.peek().map(|point| point.time.hour()) else { return Ok(None) };
        let mut volumes = Vec::new();
        while let Some(Point { name, value, .. }) = self.points.next_if(|point| point.time.hour() == hour)? {
            volumes.push((name, value));
        }
        Ok(Some((hour, volumes)))
    }

    /// Rows of one stream in one second add up.
    pub fn next_rate(&mut self) -> Result<Option<Rate>> {
        let Some(Point { time, name, value: mut flows, .. }) = self.points.next_if(|_| true)? else {
            return Ok(None);
        };
        while let Some(same) = self.points.next_if(|point| (point.time, &point.name) == (time, &name))? {
            flows = add(flows, same.value);
        }
        Ok(Some(Rate { second: time, stream: name, flows }))
    }
}

/// It stops at the largest count that a signed 64-bit column holds.
pub(super) fn add(one: u64, other: u64) -> u64 {
    one.saturating_add(other).min(i64::MAX as u64)
}

/// The tables of one kind, together.
pub fn read(inputs: &Inputs, kind: Kind, calendar: Calendar, reject: &mut Reject<'_>) -> Result<Series> {
    let mut points = Sorter::default();
    each_point(inputs, kind, calendar, reject, |point| points.push(point))?;
    Series::new(points)
}

pub(super) fn each_point(
    inputs: &Inputs,
    kind: Kind,
    calendar: Calendar,
    reject: &mut Reject<'_>,
    mut take: impl FnMut(Point) -> Result<()>,
) -> Result<()> {
    let progress = inputs.reading_bar(&[kind]);
    for (path, _) in inputs.files.iter().filter(|file| file.1 == kind) {
        let mut reading = Reading::new(path, calendar, &progress, reject);
        reading.rows(Layout::of, Layout::point, &mut take)?;
        ensure!(reading.read > 0, "{}: it has a header and no rows", cannot_read(path));
    }
    Ok(())
}
