//! The rows of a CSV or Parquet table, as text cells under a header that the caller recognises.

use std::fs::File;
use std::io::{BufRead, Read};
use std::path::Path;

use anyhow::{Result, anyhow};
use arrow::array::{Array, AsArray};
use arrow::datatypes::DataType;
use csv::{ByteRecord, ReaderBuilder, Trim};
use indicatif::ProgressBar;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::Kind;

/// How many lines of titles and notes may stand above the header.
const MAX_PREAMBLE_LINES: usize = 50;
const MAX_HEADER_BYTES: u64 = 1 << 20;

/// Column names in lower case.
pub struct Header(Vec<String>);

impl Header {
    fn new<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        Self(names.map(|name| name.trim().trim_matches('"').to_lowercase()).collect())
    }

    /// The first of `names` that is there.
    pub fn find(&self, names: &[&str]) -> Option<usize> {
        names.iter().find_map(|name| self.0.iter().position(|column| column == name))
    }
}

pub struct Row<'a> {
    /// The line of a text file, or the row of a Parquet file.
    pub number: u64,
    cells: &'a ByteRecord,
    header: &'a Header,
}

impl<'a> Row<'a> {
    pub fn cell(&self, column: usize) -> Result<&'a str, String> {
        let name = &self.header.0[column];
        // A separator inside an unquoted number shifts every cell after it.
        if self.cells.iter().skip(self.header.0.len()).any(|cell| !cell.is_empty()) {
            return Err(format!(
                "it has {} cells, and the header has {}",
                self.cells.len(),
                self.header.0.len()
            ));
        }
        let cell = self
            .cells
            .get(column)
            .filter(|cell| !cell.is_empty())
            .ok_or_else(|| format!("it has no {name}"))?;
        str::from_utf8(cell).map_err(|_| format!("its {name} is not UTF-8"))
    }
}

/// Calls `visit` for each row that is not blank. Returns none if `layout` accepts no header.
pub fn read<Layout>(
    path: &Path,
    progress: &ProgressBar,
    layout: impl Fn(&Header) -> Option<Layout>,
    mut visit: impl FnMut(&Layout, Row<'_>) -> Result<()>,
) -> Result<Option<Layout>> {
    let mut cells = ByteRecord::new();
    if super::kind(path)? == Kind::Parquet {
        let builder = ParquetRecordBatchReaderBuilder::try_new(File::open(path)?)?;
        let header = Header::new(builder.schema().fields().iter().map(|field| field.name().as_str()));
        let Some(layout) = layout(&header) else { return Ok(None) };
        let mut number = 0;
        for batch in builder.build()? {
            let batch = batch?;
            // A column that cannot be text is none that is asked for, or else reads as missing.
            let columns: Vec<_> = batch
                .columns()
                .iter()
                .map(|column| arrow::compute::cast(column, &DataType::Utf8).ok())
                .collect();
            for row in 0..batch.num_rows() {
                cells.clear();
                for column in &columns {
                    let known = column.as_ref().filter(|column| column.is_valid(row));
                    cells.push_field(
                        known.map_or("", |column| column.as_string::<i32>().value(row)).as_bytes(),
                    );
                }
                number += 1;
                visit(&layout, Row { number, cells: &cells, header: &header })?;
            }
        }
        progress.inc(path.metadata()?.len());
        return Ok(Some(layout));
    }

    let mut input = super::open(path, progress)?;
    let mut start = Vec::new();
    for _ in 0..=MAX_PREAMBLE_LINES {
        input.by_ref().take(MAX_HEADER_BYTES).read_until(b'\n', &mut start)?;
    }
    let Some((separator, header_row, header, layout)) = find_header(&start, layout) else { return Ok(None) };
    let mut reader = csv_reader(separator).from_reader(start.as_slice().chain(input));
    let mut header_cells = ByteRecord::new();
    for _ in 0..=header_row {
        reader.read_byte_record(&mut header_cells)?;
    }
    while reader.read_byte_record(&mut cells)? {
        // Files that were joined end to end repeat their header.
        if cells.iter().any(|cell| !cell.is_empty()) && cells != header_cells {
            let number = cells.position().ok_or_else(|| anyhow!("a row has no position"))?.line();
            visit(&layout, Row { number, cells: &cells, header: &header })?;
        }
    }
    Ok(Some(layout))
}

fn csv_reader(separator: u8) -> ReaderBuilder {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true).trim(Trim::All);
    builder
}

/// The separator is the one under which some early row is a header that `layout` accepts.
fn find_header<Layout>(
    start: &[u8],
    layout: impl Fn(&Header) -> Option<Layout>,
) -> Option<(u8, usize, Header, Layout)> {
    b",;\t|".iter().find_map(|&separator| {
        csv_reader(separator).from_reader(start).into_records().enumerate().find_map(|(row, names)| {
            let header = Header::new(names.ok()?.iter());
            layout(&header).map(|layout| (separator, row, header, layout))
        })
    })
}
