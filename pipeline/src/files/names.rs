//! Reads the file `devices.names`.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use flowseer_decoding::text::rows::{Header, Row, Rows};
use flowseer_operators::names::Names;
use indicatif::ProgressBar;

/// Those of the prefix, the name and the site.
fn columns(header: &Header) -> Option<(usize, usize, Option<usize>)> {
    let prefix = header.find(&["prefix", "network", "subnet", "cidr", "address", "ip", "ip_address"])?;
    Some((prefix, header.find(&["name", "hostname", "device"])?, header.find(&["site"])))
}

fn add(names: &mut Names, row: &Row<'_>) -> Result<(), String> {
    let (prefix, name, site) = columns(row.header).ok_or("it is under another header")?;
    if row.text(0)?.starts_with('#') {
        return Ok(());
    }
    row.require_cells(0)?;
    names.add(row.cell(prefix)?, row.cell(name)?, site.map_or(Ok(""), |site| row.text(site))?)
}

/// A row that cannot be used is an error, since going on would publish its addresses under other names.
pub fn read(path: &Path) -> Result<Names> {
    let rows = Rows::open(super::open(path, &ProgressBar::hidden())?, |header| columns(header).is_some())?;
    let mut rows = rows.context(
        "it needs a header with the columns `prefix,name` and perhaps `site`, and has to be in UTF-8",
    )?;
    let mut names = Names::default();
    while let Some(row) = rows.next_row()? {
        add(&mut names, &row).map_err(|reason| anyhow!("line {}: {reason}", row.number))?;
    }
    Ok(names)
}
