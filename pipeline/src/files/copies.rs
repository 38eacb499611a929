//! Temporary files that stand in for input which cannot be read as it is. Each has the name of its original.

use std::io::{self, BufRead, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, anyhow, ensure};
use fs_err::File;
use indicatif::ProgressBar;
use tempfile::TempDir;

/// The folder goes when it is dropped.
type Copy = (TempDir, PathBuf);

fn create(original: &Path) -> Result<(Copy, File)> {
    let folder = TempDir::with_prefix("flowseer-")?;
    let path = folder
        .path()
        .join(original.file_name().filter(|&name| name != "-").unwrap_or("standard-input".as_ref()));
    let file = File::create(&path)?;
    Ok(((folder, path), file))
}

/// Input is read more than once, which standard input (`-`) and pipes do not allow.
pub fn of_stream(path: &Path) -> Result<Option<Copy>> {
    let is_standard_input = path == Path::new("-");
    if !is_standard_input && path.metadata()?.is_file() {
        return Ok(None);
    }
    let (copy, mut file) = create(path)?;
    if is_standard_input {
        io::copy(&mut io::stdin().lock(), &mut file)?;
    } else {
        io::copy(&mut File::open(path)?, &mut file)?;
    }
    Ok(Some(copy))
}

/// nfcapd's format is nfdump's own, and changes with its releases. So nfdump is asked for the flows, as JSON.
pub fn of_nfcapd_file(path: &Path) -> Result<Option<Copy>> {
    let mut input = super::open(path, &ProgressBar::hidden())?;
    if !matches!(input.fill_buf()?, [0x0c, 0xa5, ..] | [0xa5, 0x0c, ..]) {
        return Ok(None);
    }
    // It may be packed, and nfdump reads some characters in a path as patterns.
    let ((_unpacked_folder, unpacked), mut file) = create("nfcapd".as_ref())?;
    io::copy(&mut input, &mut file)?;
    let (copy, json) = create(path)?;
    let mut command = Command::new("nfdump");
    command
        .arg("-r")
        .arg(unpacked)
        .args(["-o", "json"])
        .env("TZ", "UTC")
        .stdin(Stdio::null())
        .stdout(json.into_parts().0);
    let outcome = command.output().map_err(|error| match error.kind() {
        ErrorKind::NotFound => anyhow!("it is in nfcapd's format, which takes the program `nfdump`; install that, as with `apt install nfdump`"),
        _ => anyhow!("cannot run nfdump: {error}"),
    })?;
    let complaint = String::from_utf8_lossy(&outcome.stderr);
    // nfdump ends well even where it could read only a part of a file.
    ensure!(
        outcome.status.success() && complaint.trim().is_empty(),
        "nfdump cannot read it: {}",
        complaint.trim()
    );
    Ok(Some(copy))
}
