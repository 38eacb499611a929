//! Tables of series that are already aggregated: `time,device,bytes`, or `time,flows` with an optional `stream`.

use std::sync::Arc;

use anyhow::{Result, ensure};
use flowseer_decoding::text::cells::{self, Calendar, Unclear};
use flowseer_decoding::text::rows::{Header, Row};
use flowseer_schemas::Second;
use serde::{Deserialize, Serialize};

use super::reading::{Reading, Reject};
use super::sorter::{Sorted, Sorter};
use super::{Inputs, Kind, cannot_read};

const MAX_NAME_BYTES: usize = 1_024;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Point {
    pub time: Second,
    /// The device or the stream.
    pub name: Arc<str>,
    pub value: u64,
}

pub(super) struct Layout {
    pub kind: Kind,
    time: usize,
    name: Option<usize>,
    value: usize,
}

impl Layout {
    pub fn of(header: &Header) -> Option<Self> {
        // The last two are what a backtest's own files call it.
        let time = header.find(&["time", "timestamp", "hour", "second"])?;
        match (header.find(&["device"]), header.find(&["bytes"])) {
            (name @ Some(_), Some(value)) => Some(Self { kind: Kind::Volumes, time, name, value }),
            // Hourly rows with a column misnamed must not pass for a table of rates.
            (None, None) => Some(Self {
                kind: Kind::Rates,
                time,
                name: header.find(&["stream"]),
                value: header.find(&["flows"])?,
            }),
            _ => None,
        }
    }

    fn point(&self, row: &Row<'_>, calendar: Calendar) -> Result<Point, Unclear> {
        row.require_cells(0)?;
        let time = calendar.time(row.cell(self.time)?)?.second();
        let value = cells::count(row.cell(self.value)?)?;
        let name = self.name.map_or(Ok("all"), |column| row.cell(column))?;
        if name.len() > MAX_NAME_BYTES {
            return Err(format!("its name is longer than {MAX_NAME_BYTES} bytes").into());
        }
        Ok(Point { time, name: name.into(), value })
    }
}

/// How many points the tables of this kind have, and those in order of time, then name.
pub fn read(
    inputs: &Inputs,
    kind: Kind,
    calendar: Calendar,
    reject: &mut Reject<'_>,
) -> Result<(u64, Sorted<Point>)> {
    let mut points = Sorter::default();
    let progress = inputs.reading_bar(&[kind]);
    for (path, _) in inputs.files.iter().filter(|file| file.1 == kind) {
        let mut reading = Reading::new(path, calendar, &progress, reject);
        reading.rows(Layout::of, Layout::point, |point| points.push(point))?;
        ensure!(reading.read > 0, "{}: it has a header and no rows", cannot_read(path));
    }
    Ok((points.len, points.finish()?))
}
