//! Which of a shard's devices are unknown, and not silent, while their exporters' collector is dead.

use std::collections::{BTreeMap, BTreeSet};

use flowseer_schemas::messages::Gap;
use flowseer_schemas::{Address, Device, Hour};
use flowseer_state::devices::{Absence, CutOff, OpenHour, Reports};

use crate::Result;
use crate::deduplicate::Ledger;
use crate::history::{History, total};

/// What a device's recent hours show of where it is seen.
#[derive(Default)]
struct Sightings {
    missing: BTreeSet<Address>,
    /// As the other exporters reported them.
    other_bytes: u64,
    hours: BTreeSet<Hour>,
}

/// Brings `known` up to date with the outages of the hour that closes. Returns whether it has changed.
pub fn update(known: &mut CutOff, closing: &OpenHour, ledger: &Ledger, history: &History) -> Result<bool> {
    let ended = known.0.extract_if(.., |exporter, _| !closing.outages.contains_key(exporter)).count();
    let begun = BTreeSet::from_iter(
        closing.outages.keys().filter(|exporter| !known.0.contains_key(exporter)).copied(),
    );
    if begun.is_empty() {
        return Ok(ended > 0);
    }
    let mut devices = BTreeMap::<Device, Sightings>::new();
    let mut note = |reports: &Reports| {
        for (device, place, seen) in &reports.rows {
            let exporter = reports.points[*place as usize].exporter;
            let sightings = devices.entry(device.clone()).or_default();
            sightings.hours.insert(reports.hour);
            if closing.outages.contains_key(&exporter) {
                sightings.missing.insert(exporter);
            } else {
                sightings.other_bytes =
                    seen.bytes.into_iter().fold(sightings.other_bytes, u64::saturating_add);
            }
        }
    };
    ledger.reports().try_for_each(|reports| reports.map(|reports| note(&reports)))?;
    closing.hours.iter().for_each(|(reports, _)| note(reports));
    known.0.extend(begun.iter().map(|&exporter| (exporter, Vec::new())));
    for (device, Sightings { missing, other_bytes, hours }) in devices {
        let Some(track) = history.track(&device) else { continue };
        let bytes = hours.into_iter().map(|hour| total(track.bytes(hour))).fold(0, u64::saturating_add);
        // Behind a router that is still heard, nothing of it is lost.
        if other_bytes < bytes - bytes / 10 {
            missing
                .intersection(&begun)
                .for_each(|exporter| known.0.entry(*exporter).or_default().push(device.clone()));
        }
    }
    Ok(true)
}

/// In order of device, each with the share of the hour that was observed of it.
pub fn unobserved(known: &CutOff, outages: &BTreeMap<Address, Absence>) -> Vec<(Device, f32)> {
    let mut shares = BTreeMap::new();
    for (exporter, absence) in outages {
        let observed = (1.0 - absence.seconds as f32 / Hour::SECONDS as f32).max(0.0);
        for device in known.0.get(exporter).into_iter().flatten() {
            shares
                .entry(device.clone())
                .and_modify(|share: &mut f32| *share = share.min(observed))
                .or_insert(observed);
        }
    }
    shares.into_iter().collect()
}

/// One for each stretch of the hour, with the exporters that were missing in it.
pub fn gaps(outages: &BTreeMap<Address, Absence>) -> impl Iterator<Item = Gap> + use<> {
    let mut exporters = BTreeMap::<_, Vec<_>>::new();
    outages.iter().for_each(|(exporter, absence)| {
        exporters.entry((absence.start, absence.end)).or_default().push(exporter.to_string())
    });
    exporters.into_iter().map(|((start, end), exporters)| Gap { start, end, stream: None, exporters })
}
