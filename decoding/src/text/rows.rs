//! The rows of a CSV file or a Zeek log, under a header that the caller recognises.

use std::io::{self, BufRead, Chain, Cursor, Read, Take};

use csv::{ByteRecord, Reader, ReaderBuilder, Trim};

use super::MAX_RECORD_BYTES;

/// How many lines of titles and notes may stand above the header.
const MAX_PREAMBLE_LINES: usize = 50;
const ZEEK_HEADER: &[u8] = b"#fields";

/// Column names in lower case, with underscores between their words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header(pub Vec<String>);

impl Header {
    pub fn new<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        Self(
            names.map(|name| name.trim().trim_matches('"').to_lowercase().replace([' ', '-'], "_")).collect(),
        )
    }

    fn of_row(cells: &ByteRecord) -> Option<Self> {
        let names = cells.iter().skip(usize::from(cells.get(0) == Some(ZEEK_HEADER))).map(str::from_utf8);
        Some(Self::new(names.collect::<Result<Vec<_>, _>>().ok()?.into_iter()))
    }

    /// The first of `names` that is there.
    pub fn find(&self, names: &[&str]) -> Option<usize> {
        names.iter().find_map(|name| self.0.iter().position(|column| column == name))
    }
}

pub struct Row<'a> {
    /// The line of a text file, or the row of a Parquet file.
    pub number: u64,
    pub cells: &'a ByteRecord,
    pub header: &'a Header,
}

impl<'a> Row<'a> {
    /// A separator inside an unquoted value shifts every cell after it, and a cut takes cells away.
    pub fn require_cells(&self, at_least: usize) -> Result<(), String> {
        let cells = self.cells.len();
        let columns = self.header.0.len();
        if cells < at_least || self.cells.iter().skip(columns).any(|cell| !cell.is_empty()) {
            return Err(format!("it has {cells} cells, and the header has {columns}"));
        }
        Ok(())
    }

    /// Empty if the row ends before it.
    pub fn text(&self, column: usize) -> Result<&'a str, String> {
        str::from_utf8(self.cells.get(column).unwrap_or_default())
            .map_err(|_| format!("its {} is not UTF-8", self.header.0[column]))
    }

    pub fn cell(&self, column: usize) -> Result<&'a str, String> {
        match self.text(column)? {
            "" => Err(format!("it has no {}", self.header.0[column])),
            text => Ok(text),
        }
    }
}

pub struct Rows<R> {
    reader: Reader<Take<Chain<Cursor<Vec<u8>>, R>>>,
    separator: u8,
    pub header: Header,
    header_cells: ByteRecord,
    cells: ByteRecord,
    /// How many more lines belong to nfdump's closing summary.
    summary_lines: usize,
}

fn reader<R: Read>(separator: u8, quoting: bool, input: R) -> Reader<R> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator).quoting(quoting).has_headers(false).flexible(true).trim(Trim::All);
    builder.from_reader(input)
}

impl<R: BufRead> Rows<R> {
    /// The separator is the one under which some early row is a header that `accept` takes. None if there is none.
    pub fn open(mut input: R, accept: impl Fn(&Header) -> bool) -> io::Result<Option<Self>> {
        let mut start = Vec::new();
        let mut limited = input.by_ref().take(MAX_RECORD_BYTES as u64);
        for _ in 0..=MAX_PREAMBLE_LINES {
            // A file that breaks off here fails again, in its place among the rows.
            if let Err(error) = limited.read_until(b'\n', &mut start) {
                return Self::after(start, input, accept)?.ok_or(error).map(Some);
            }
        }
        Self::after(start, input, accept)
    }

    fn after(start: Vec<u8>, rest: R, accept: impl Fn(&Header) -> bool) -> io::Result<Option<Self>> {
        let found = b",;\t| ".iter().find_map(|&separator| {
            reader(separator, true, &start[..])
                .into_byte_records()
                .map_while(Result::ok)
                .enumerate()
                .find_map(|(row, cells)| {
                    Header::of_row(&cells).filter(&accept).map(|header| (separator, row, header, cells))
                })
        });
        let Some((separator, row, header, header_cells)) = found else { return Ok(None) };
        let quoting = &header_cells[0] != ZEEK_HEADER;
        let mut reader = reader(separator, quoting, Cursor::new(start).chain(rest).take(u64::MAX));
        let mut cells = ByteRecord::new();
        for _ in 0..=row {
            reader.read_byte_record(&mut cells)?;
        }
        Ok(Some(Self { reader, separator, header, header_cells, cells, summary_lines: 0 }))
    }

    /// The line that reading has reached.
    pub fn line(&self) -> u64 {
        self.reader.position().line()
    }

    /// The next row that holds data. Nothing can be read after an error.
    pub fn next_row(&mut self) -> io::Result<Option<Row<'_>>> {
        loop {
            self.reader.get_mut().set_limit(MAX_RECORD_BYTES as u64);
            let found = self.reader.read_byte_record(&mut self.cells)?;
            let number = self.cells.position().map_or(0, |position| position.line());
            if self.reader.get_ref().limit() == 0 || self.has_swallowed_rows() {
                let problem = format!(
                    "line {number} runs on for whole rows or past {MAX_RECORD_BYTES} bytes; a quote may be left open"
                );
                return Err(io::Error::new(io::ErrorKind::QuotaExceeded, problem));
            }
            if !found {
                return Ok(None);
            }
            if self.holds_data() {
                return Ok(Some(Row { number, cells: &self.cells, header: &self.header }));
            }
        }
    }

    /// Whether a cell holds a further line with all the separators of a row.
    fn has_swallowed_rows(&self) -> bool {
        let is_row = |line: &[u8]| {
            line.iter().filter(|&&byte| byte == self.separator).count() + 1 >= self.header.0.len()
        };
        self.cells.as_slice().contains(&b'\n')
            && self.cells.iter().any(|cell| cell.split(|&byte| byte == b'\n').skip(1).any(is_row))
    }

    fn holds_data(&mut self) -> bool {
        let mut filled = self.cells.iter().filter(|cell| !cell.is_empty());
        match (filled.next(), filled.next()) {
            (None, _) | (Some(b"No matched flows" | b"No matching flows"), None) => return false,
            (Some(b"Summary"), None) => self.summary_lines = 2,
            _ if self.summary_lines > 0 => self.summary_lines -= 1,
            // Logs that were joined end to end may differ in their columns.
            (Some(ZEEK_HEADER), _) => self.header = Header::of_row(&self.cells).unwrap_or(Header(Vec::new())),
            (Some([b'#', ..]), _) if &self.header_cells[0] == ZEEK_HEADER => {}
            _ => return self.cells != self.header_cells,
        }
        false
    }
}
