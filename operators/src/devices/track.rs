//! One device's recent hourly volumes, in 6 bytes for each hour with traffic.

use std::ops::Range;
use std::sync::Arc;

use flowseer_schemas::Hour;

use crate::device::Device;

/// A volume of 4 GB or more has a second cell of the same hour, with its upper half.
#[derive(Clone, Copy)]
#[repr(C, packed(2))]
struct Cell {
    /// Its lowest bits. A history spans weeks, so they are enough beside any hour near it.
    hour: u16,
    half: u32,
}

impl Cell {
    fn hours_after(self, hour: Hour) -> i64 {
        (self.hour.wrapping_sub(hour.0 as u16) as i16).into()
    }
}

fn volume(cells: &[Cell]) -> u64 {
    cells.iter().rev().fold(0, |upper, cell| upper << 32 | u64::from(cell.half))
}

pub struct Track {
    pub device: Device,
    pub name: Arc<str>,
    /// In order of time.
    cells: Vec<Cell>,
}

impl Track {
    pub fn new(device: Device) -> Self {
        Self { name: device.to_string().into(), device, cells: Vec::new() }
    }

    pub fn is_active_since(&self, hour: Hour) -> bool {
        self.cells.last().is_some_and(|cell| cell.hours_after(hour) >= 0)
    }

    /// From the end, where nearly all that is asked for lies.
    fn cells_of(&self, hours: Range<Hour>) -> Range<usize> {
        let before =
            |hour| self.cells.iter().rposition(|cell| cell.hours_after(hour) < 0).map_or(0, |last| last + 1);
        before(hours.start)..before(hours.end)
    }

    /// Its hours with traffic, each as how far into `hours` it is, and its bytes.
    pub fn within(&self, hours: Range<Hour>) -> impl Iterator<Item = (usize, u64)> {
        let of_hours = self.cells[self.cells_of(hours.clone())].chunk_by(|a, b| a.hour == b.hour);
        of_hours.map(move |cells| (cells[0].hours_after(hours.start) as usize, volume(cells)))
    }

    pub fn bytes(&self, hour: Hour) -> u64 {
        volume(&self.cells[self.cells_of(hour..hour + 1)])
    }

    /// `bytes` is above zero. Returns the volume before.
    pub fn add(&mut self, hour: Hour, bytes: u64) -> u64 {
        let place = self.cells_of(hour..hour + 1);
        let before = volume(&self.cells[place.clone()]);
        let total = before.saturating_add(bytes).min(i64::MAX as u64);
        let cells = [total, total >> 32].map(|half| Cell { hour: hour.0 as u16, half: half as u32 });
        if self.cells.capacity() < self.cells.len() + 2 {
            // Doubling would waste a third of the memory.
            self.cells.reserve_exact(8);
        }
        self.cells.splice(place, cells[..1 + usize::from(total >> 32 > 0)].iter().copied());
        before
    }

    /// Returns whether any hour is left.
    pub fn forget_before(&mut self, hour: Hour) -> bool {
        let old = self.cells.iter().take_while(|cell| cell.hours_after(hour) < 0).count();
        self.cells.drain(..old);
        !self.cells.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn it_is_a_map_from_hours_to_sums_even_where_the_lowest_bits_wrap(
            start in prop_oneof![Just(7 * 65_536 - 10), Just(7 * 65_536 + 32_760), -30..0_i64],
            additions in prop::collection::vec((0..20_i64, prop_oneof![1..9_u64, Just(1 << 32), 1..1_u64 << 50]), 0..60),
        ) {
            let (mut track, mut sums) = (Track::new(Device::Named("a".into())), BTreeMap::new());
            for (hour, bytes) in additions {
                let sum = sums.entry(hour as usize).or_insert(0);
                prop_assert_eq!(track.add(Hour(start + hour), bytes), *sum);
                *sum += bytes;
            }
            sums.retain(|&hour, _| hour >= 5);
            prop_assert_eq!(track.forget_before(Hour(start + 5)), !sums.is_empty());
            prop_assert_eq!(track.is_active_since(Hour(start + 19)), sums.remove(&19).is_some());
            prop_assert_eq!(BTreeMap::from_iter(track.within(Hour(start)..Hour(start + 19))), sums);
        }
    }
}
