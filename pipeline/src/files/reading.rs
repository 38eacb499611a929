//! Reads one file of rows or JSON objects. What is invalid is set aside, and what is ambiguous stops the reading.

use std::path::Path;

use anyhow::{Context, Result, bail};
use flowseer_decoding::Flow;
use flowseer_decoding::text::cells::{Calendar, DateOrder, Unclear};
use flowseer_decoding::text::fields::{Columns, Fields};
use flowseer_decoding::text::objects::{Objects, Piece};
use flowseer_decoding::text::rows::{Header, Row};
use indicatif::ProgressBar;
use tracing::warn;

use super::{Kind, Rejected, cannot_read, rows};

/// After so many rows, of which none could be read, the rest of a file is not tried.
const HOPELESS_ROWS: u64 = 1_000;

pub type Reject<'a> = dyn FnMut(Rejected) -> Result<()> + 'a;

pub struct Reading<'a, 'b> {
    path: &'a Path,
    calendar: Calendar,
    progress: &'a ProgressBar,
    reject: &'a mut Reject<'b>,
    pub read: u64,
    rejected: u64,
    first_rejected: Option<Rejected>,
}

impl<'a, 'b> Reading<'a, 'b> {
    pub fn new(
        path: &'a Path,
        calendar: Calendar,
        progress: &'a ProgressBar,
        reject: &'a mut Reject<'b>,
    ) -> Self {
        Self { path, calendar, progress, reject, read: 0, rejected: 0, first_rejected: None }
    }

    /// Returns whether the file's times are local ones, with no zone.
    pub fn flows(&mut self, kind: Kind, mut keep: impl FnMut(Flow) -> Result<()>) -> Result<bool> {
        let mut local = None;
        let mut keep = |flow: Option<Flow>| flow.map_or(Ok(()), &mut keep);
        let mut flow = |fields: Fields<'_>, calendar| {
            local.get_or_insert_with(|| fields.has_local_time());
            fields.flow(calendar, None)
        };
        if kind == Kind::FlowRows {
            let path = self.path.display();
            let columns = |header: &Header| {
                let columns = Columns::of(header)?;
                if !columns.has_both_addresses() {
                    warn!(
                        "{path} has only one of the columns src_addr and dst_addr, so only that end of each flow gets bytes"
                    );
                }
                Some(columns)
            };
            self.rows(columns, |columns, row, calendar| flow(columns.fields(row)?, calendar), keep)?;
        } else {
            let read = self.objects(|object, calendar| flow(Fields::from_json(object)?, calendar), &mut keep);
            self.conclude(read)?;
        }
        Ok(local == Some(true))
    }

    pub fn rows<Layout, T>(
        &mut self,
        layout_of: impl Fn(&Header) -> Option<Layout>,
        mut parse: impl FnMut(&Layout, &Row<'_>, Calendar) -> Result<T, Unclear>,
        mut keep: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let mut header = Header(Vec::new());
        let mut layout = None;
        let read = rows::read(self.path, self.progress, |row| {
            if *row.header != header {
                (header, layout) = (row.header.clone(), layout_of(row.header));
            }
            let mut parse = |calendar| match &layout {
                Some(layout) => parse(layout, &row, calendar),
                None => Err("it is under the header of another kind of log".to_owned().into()),
            };
            let mut parsed = parse(self.calendar);
            if matches!(parsed, Err(Unclear::DateOrder(_))) {
                self.calendar.order = date_order(self.path)?;
                parsed = parse(self.calendar);
            }
            self.judge(row.number, parsed, &mut keep)
        });
        self.conclude(read)
    }

    fn objects<T>(
        &mut self,
        mut parse: impl FnMut(&[u8], Calendar) -> Result<T, Unclear>,
        keep: &mut impl FnMut(T) -> Result<()>,
    ) -> Result<Option<(u64, std::io::Error)>> {
        let mut objects = Objects::new(super::open(self.path, self.progress)?);
        loop {
            let (line, parsed) = match objects.next_piece() {
                Ok(Some((line, Piece::Object(object)))) => (line, parse(object, self.calendar)),
                Ok(Some((line, Piece::Broken(reason)))) => (line, Err(reason.to_owned().into())),
                Ok(None) => return Ok(None),
                Err(error) => return Ok(Some((objects.line(), error))),
            };
            self.judge(line, parsed, keep)?;
        }
    }

    fn judge<T>(
        &mut self,
        line: u64,
        parsed: Result<T, Unclear>,
        keep: &mut impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        match parsed {
            Ok(item) => {
                self.read += 1;
                keep(item)
            }
            Err(Unclear::Invalid(reason)) => {
                let rejected = Rejected::new(self.path, format!("line {line}"), reason);
                self.rejected += 1;
                if let Some(first) =
                    self.first_rejected.as_ref().filter(|_| self.read == 0 && self.rejected == HOPELESS_ROWS)
                {
                    bail!(
                        "its first {HOPELESS_ROWS} rows are unreadable, from {} on: {}",
                        first.place,
                        first.reason
                    );
                }
                self.first_rejected.get_or_insert_with(|| rejected.clone());
                (self.reject)(rejected)
            }
            Err(doubt) => bail!("line {line}: {}", doubt.reason()),
        }
    }

    fn conclude(&mut self, read: Result<Option<(u64, std::io::Error)>>) -> Result<()> {
        if let Some((line, cause)) = read.with_context(|| cannot_read(self.path))? {
            (self.reject)(Rejected::new(
                self.path,
                format!("line {line}"),
                format!("the file is cut off or damaged here ({cause})"),
            ))?;
        }
        match self.first_rejected.take().filter(|_| self.rejected > self.read) {
            Some(Rejected { place, reason, .. }) => {
                bail!(
                    "{}: most of its rows are unreadable, from {place} on: {reason}",
                    cannot_read(self.path)
                )
            }
            None => Ok(()),
        }
    }
}

/// Which way round the file's dates are, as most of those with a day past the twelfth show.
fn date_order(path: &Path) -> Result<DateOrder> {
    let mut day_first_by = 0_i64;
    rows::read(path, &ProgressBar::hidden(), |row| {
        let orders = row.cells.iter().filter_map(|cell| DateOrder::shown_by(str::from_utf8(cell).ok()?));
        day_first_by += orders.map(|order| if order == DateOrder::DayFirst { 1 } else { -1 }).sum::<i64>();
        Ok(())
    })?;
    Ok(match day_first_by {
        1.. => DateOrder::DayFirst,
        0 => DateOrder::Unknown,
        _ => DateOrder::MonthFirst,
    })
}
