//! The rows of a CSV file, a Zeek log or a Parquet file, as text cells.

use std::fs::File;
use std::io::{self, BufRead, Seek};
use std::path::Path;

use anyhow::{Context, Result};
use arrow::array::{Array, AsArray};
use arrow::datatypes::DataType;
use csv::ByteRecord;
use flowseer_decoding::text::rows::{Header, Row, Rows};
use indicatif::ProgressBar;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::Kind;

enum Table {
    Text(Box<Rows<Box<dyn BufRead>>>),
    Parquet(Box<ParquetRecordBatchReaderBuilder<File>>, Header),
}

impl Table {
    fn open(path: &Path, progress: &ProgressBar) -> Result<Option<Self>> {
        let mut input = super::open(path, progress)?;
        if !input.fill_buf()?.starts_with(b"PAR1") {
            return Ok(Rows::open(input, |header| Kind::of_header(header).is_some())?
                .map(|rows| Self::Text(Box::new(rows))));
        }
        // Parquet is read from its end, so one that is packed has to be unpacked first.
        let builder = ParquetRecordBatchReaderBuilder::try_new(File::open(path)?).or_else(|_| {
            let mut unpacked = tempfile::tempfile()?;
            io::copy(&mut input, &mut unpacked).and_then(|_| unpacked.rewind())?;
            ParquetRecordBatchReaderBuilder::try_new(unpacked)
        })?;
        let header = Header::new(builder.schema().fields().iter().map(|field| field.name().as_str()));
        Ok(Some(Self::Parquet(Box::new(builder), header)))
    }
}

pub fn header(path: &Path) -> Result<Option<Header>> {
    Ok(Table::open(path, &ProgressBar::hidden())?.map(|table| match table {
        Table::Text(rows) => rows.header,
        Table::Parquet(_, header) => header,
    }))
}

/// Calls `visit` for each row that holds data. If a packed file breaks off, returns the line and the cause.
pub fn read(
    path: &Path,
    progress: &ProgressBar,
    mut visit: impl FnMut(Row<'_>) -> Result<()>,
) -> Result<Option<(u64, io::Error)>> {
    match Table::open(path, progress)?.context("its header has changed since it was first read")? {
        Table::Text(mut rows) => loop {
            match rows.next_row() {
                Ok(Some(row)) => visit(row)?,
                Ok(None) => return Ok(None),
                Err(error) if error.kind() == io::ErrorKind::QuotaExceeded => return Err(error.into()),
                Err(error) => return Ok(Some((rows.line(), error))),
            }
        },
        Table::Parquet(builder, header) => {
            let mut cells = ByteRecord::new();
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
                    visit(Row { number, cells: &cells, header: &header })?;
                }
            }
            progress.inc(path.metadata()?.len());
            Ok(None)
        }
    }
}
