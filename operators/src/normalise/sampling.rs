//! Which sampling rate each record is scaled by.

use std::ops::Range;

use flowseer_decoding::{FlowColumns, Sampling};

use crate::exporters::Rules;

/// Routers keep the rate in 24 bits at most. A record with a higher one is implausible.
pub const MAX_RATE: u32 = (1 << 24) - 1;

/// How many of the rows have their rate from this source.
pub fn count(columns: &FlowColumns, rows: Range<usize>, source: Sampling) -> usize {
    columns.sampling.values().iter().take(rows.end).skip(rows.start).filter(|&&own| own == source).count()
}

/// Another collector may pass on a rate with its bytes reversed, so that 100 has become 1.7 billion.
fn in_network_order(rate: u32) -> u32 {
    if rate > MAX_RATE && rate as u16 == 0 { rate.swap_bytes() } else { rate }
}

pub fn settle_rates(columns: &mut FlowColumns, rules: &mut Rules) {
    columns.sampling_rate.values_mut().iter_mut().for_each(|rate| *rate = in_network_order(*rate));
    let is_special = |source: &Sampling| matches!(source, Sampling::Scaled | Sampling::Correction);
    if !rules.any(|rule| rule.sets_sampling()) && !columns.sampling.values().iter().any(is_special) {
        return;
    }
    let stated = columns.sampling_rate.iter().zip(columns.sampling.iter()).take(columns.len());
    let mut sampling = Vec::from_iter(stated.map(|(rate, source)| (rate, source.unwrap_or_default())));
    for run in &columns.runs {
        let rule = rules.of(run.exporter);
        sampling[run.rows.clone()].iter_mut().for_each(|row| *row = rule.sampling(row.0, row.1));
    }
    // Nothing is due of a correction whose record had been scaled by a setting.
    for counter in [&mut columns.bytes, &mut columns.reverse_bytes] {
        counter
            .values_mut()
            .iter_mut()
            .zip(&sampling)
            .filter(|(_, (rate, _))| *rate == Some(0))
            .for_each(|(bytes, _)| *bytes = 0);
    }
    columns.sampling_rate = sampling.iter().map(|&(rate, _)| rate).collect();
    columns.sampling = sampling.iter().map(|&(_, source)| Some(source)).collect();
}
