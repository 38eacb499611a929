//! Tables of series that are already aggregated: `time,device,bytes`, or `time,flows` with an optional `stream`.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use flowseer_schemas::Second;
use indicatif::ProgressBar;

use super::cells::{self, DateOrder, Unclear};
use super::rows::{self, Header, Row};
use super::{Rejected, cannot_read};

/// Rows may come in any order, so a table is sorted in memory, at 32 bytes a row.
const MAX_ROWS: usize = 200_000_000;
const MAX_BAD_ROWS: usize = 1_000_000;
const MAX_NAME_BYTES: usize = 1_024;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Point {
    pub time: Second,
    /// The device or the stream.
    pub name: Arc<str>,
    pub value: u64,
}

/// Each series is in order of time, then name.
#[derive(Default)]
pub struct Tables {
    pub volumes: Vec<Point>,
    pub rates: Vec<Point>,
    pub rejected: Vec<Rejected>,
}

struct Layout {
    is_volumes: bool,
    time: usize,
    name: Option<usize>,
    value: usize,
}

impl Layout {
    fn of(header: &Header) -> Option<Self> {
        // The last two are what a backtest's own files call it.
        let time = header.find(&["time", "timestamp", "hour", "second"])?;
        match (header.find(&["device"]), header.find(&["bytes"])) {
            (name @ Some(_), Some(value)) => Some(Self { is_volumes: true, time, name, value }),
            // Hourly rows with a column misnamed must not pass for a table of rates.
            (None, None) => Some(Self {
                is_volumes: false,
                time,
                name: header.find(&["stream"]),
                value: header.find(&["flows"])?,
            }),
            _ => None,
        }
    }
}

#[derive(Default)]
struct Reading {
    is_volumes: bool,
    points: Vec<Point>,
    rejected: Vec<Rejected>,
    /// Why the reading ended early, if it met a date such as 01/02/2024 and had no order to go by.
    needs_order: Option<String>,
}

impl Tables {
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let (mut tables, progress) = (Self::default(), super::reading_bar(paths)?);
        for path in paths {
            let Reading { is_volumes, points, rejected, .. } =
                read_file(path, &progress).with_context(|| cannot_read(path))?;
            if is_volumes { &mut tables.volumes } else { &mut tables.rates }.extend(points);
            tables.rejected.extend(rejected);
            ensure!(
                tables.volumes.len() + tables.rates.len() <= MAX_ROWS,
                "the tables have more than {MAX_ROWS} rows"
            );
        }
        tables.volumes.sort_unstable();
        tables.rates.sort_unstable();
        Ok(tables)
    }
}

fn read_file(path: &Path, progress: &ProgressBar) -> Result<Reading> {
    let mut reading = read_as(path, DateOrder::Unknown, progress)?;
    if let Some(doubt) = reading.needs_order {
        let [day_first, month_first] = [DateOrder::DayFirst, DateOrder::MonthFirst]
            .map(|order| read_as(path, order, &ProgressBar::hidden()));
        let (day_first, month_first) = (day_first?, month_first?);
        let (days, months) = (day_first.points.len(), month_first.points.len());
        ensure!(days != months || day_first.points == month_first.points, doubt);
        reading = if days > months { day_first } else { month_first };
    }
    if let Some(first) = reading.rejected.first().filter(|_| reading.rejected.len() > reading.points.len()) {
        bail!("most of its rows are unreadable, from {} on: {}", first.place, first.reason);
    }
    ensure!(!reading.points.is_empty(), "it has a header and no rows");
    Ok(reading)
}

fn read_as(path: &Path, order: DateOrder, progress: &ProgressBar) -> Result<Reading> {
    let (mut reading, mut names) = (Reading::default(), HashSet::new());
    let layout = rows::read(path, progress, Layout::of, |layout, row| {
        let place = || format!("line {}", row.number);
        match point(layout, &row, order, &mut names) {
            _ if reading.needs_order.is_some() => {}
            Ok(point) => reading.points.push(point),
            Err(Unclear::Invalid(reason)) => reading.rejected.push(Rejected::new(path, place(), reason)),
            Err(Unclear::Ambiguous(doubt)) => bail!("{}: {doubt}", place()),
            Err(Unclear::DateOrder(doubt)) => reading.needs_order = Some(format!("{}: {doubt}", place())),
        }
        ensure!(reading.points.len() <= MAX_ROWS, "it has more than {MAX_ROWS} rows");
        // With a date order on trial, the wrong one may fail on any number of rows.
        if order == DateOrder::Unknown && reading.rejected.len() > MAX_BAD_ROWS {
            bail!("more than {MAX_BAD_ROWS} rows are unreadable, the first at {}", reading.rejected[0]);
        }
        reading.rejected.truncate(MAX_BAD_ROWS + 1);
        Ok(())
    })?;
    let layout = layout.context("it is neither a pcap nor a Parquet or UTF-8 CSV table with the columns `time,device,bytes` or `time,flows`")?;
    Ok(Reading { is_volumes: layout.is_volumes, ..reading })
}

fn point(
    layout: &Layout,
    row: &Row<'_>,
    order: DateOrder,
    names: &mut HashSet<Arc<str>>,
) -> Result<Point, Unclear> {
    let time = cells::time(row.cell(layout.time)?, order)?.second();
    let value = cells::count(row.cell(layout.value)?)?;
    let name = layout.name.map_or(Ok("all"), |column| row.cell(column))?;
    if name.len() > MAX_NAME_BYTES {
        return Err(
            format!("its name is longer than {MAX_NAME_BYTES} bytes; a quote may be left open").into()
        );
    }
    let name = names.get(name).cloned().unwrap_or_else(|| {
        let name: Arc<str> = name.into();
        names.insert(name.clone());
        name
    });
    Ok(Point { time, name, value })
}
