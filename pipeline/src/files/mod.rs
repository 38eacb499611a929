//! Input files: opened, unpacked, and told apart by their first bytes.

pub mod capture;
pub mod cells;
pub mod recording;
mod rows;
pub mod table;

use std::fmt;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

const BUFFER_BYTES: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Capture,
    Parquet,
    Text,
}

/// A packet or a row that was set aside. It is still in its file, at this place.
#[derive(Clone, Debug, Serialize)]
pub struct Rejected {
    pub file: String,
    pub place: String,
    pub reason: String,
}

impl Rejected {
    pub fn new(file: &Path, place: String, reason: impl ToString) -> Self {
        Self { file: file.display().to_string(), place, reason: reason.to_string() }
    }
}

impl fmt::Display for Rejected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}: {}", self.file, self.place, self.reason)
    }
}

pub fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

/// The file's content, with gzip or zstd undone. `progress` follows the bytes on disk.
fn open(path: &Path, progress: &ProgressBar) -> Result<Box<dyn BufRead>> {
    let mut file = BufReader::with_capacity(BUFFER_BYTES, progress.wrap_read(File::open(path)?));
    let unpacked: Box<dyn Read> = match file.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(zstd::Decoder::with_buffer(file)?),
        _ => return Ok(Box::new(file)),
    };
    Ok(Box::new(BufReader::with_capacity(BUFFER_BYTES, unpacked)))
}

pub fn kind(path: &Path) -> Result<Kind> {
    let detect = || {
        ensure!(!path.is_dir(), "it is a folder; name the files in it");
        ensure!(path.metadata()?.is_file(), "it is not a regular file, and input is read more than once");
        Ok(match open(path, &ProgressBar::hidden())?.fill_buf()? {
            [] => bail!("it is empty"),
            [0xa1, 0xb2, 0xc3, 0xd4, ..] | [0xd4, 0xc3, 0xb2, 0xa1, ..] => Kind::Capture,
            [0xa1, 0xb2, 0x3c, 0x4d, ..] | [0x4d, 0x3c, 0xb2, 0xa1, ..] => Kind::Capture,
            [0x0a, 0x0d, 0x0d, 0x0a, ..] => bail!("it is pcapng; convert it with `editcap -F pcap`"),
            [b'P', b'A', b'R', b'1', ..] => Kind::Parquet,
            _ => Kind::Text,
        })
    };
    detect().with_context(|| cannot_read(path))
}

/// A bar over the bytes of `paths`, none of which may be named twice.
fn reading_bar(paths: &[PathBuf]) -> Result<ProgressBar> {
    let (mut seen, mut bytes) = (std::collections::HashSet::new(), 0);
    for path in paths {
        let real = path.canonicalize().with_context(|| cannot_read(path))?;
        bytes += real.metadata()?.len();
        ensure!(seen.insert(real), "{} is named twice, and would count twice", path.display());
    }
    Ok(progress_bar(bytes, "reading"))
}

/// Drawn on standard error, if that is a terminal.
pub fn progress_bar(length: u64, doing: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent:>3}% {eta} left");
    let bar = ProgressBar::new(length).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    bar.with_message(doing).with_finish(ProgressFinish::AndClear)
}
