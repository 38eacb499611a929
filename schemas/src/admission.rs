//! The admission rule, which the example controller applies and the backtest simulates.
//!
//! Devices queue for an hour's capacity, those expected to move the fewest bytes first. Each reserves what is
//! expected of it, plus the safety margin. Those that fit are admitted, the first that does not is throttled to
//! the room that is left, and the rest are deferred.

use crate::messages::DeviceStep;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Admit,
    /// To so many bytes in the hour.
    Throttle(u64),
    Defer,
}

/// What a forecast lets one expect of a device. Volumes have long tails, so that is more than their median, and
/// more than nothing even where the median is zero.
pub fn expected_bytes(step: &DeviceStep) -> u64 {
    (step.bytes_p50.max(step.bytes_p90 / 256) as f64 * step.bytes_p90 as f64).sqrt() as u64
}

pub struct Queue {
    /// For each place, the bytes expected of the devices up to it.
    totals: Vec<u64>,
}

/// Where a queue is cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plan {
    pub admitted: usize,
    /// The bytes left for the device after them.
    pub room: u64,
}

impl Queue {
    /// Takes the devices in the order of the queue.
    pub fn new(expected: impl Iterator<Item = u64>) -> Self {
        let add = |total: &mut u64, bytes| {
            *total = total.saturating_add(bytes);
            Some(*total)
        };
        Self { totals: expected.scan(0, add).collect() }
    }

    /// The bytes expected of the devices before this place.
    pub fn ahead_of(&self, place: usize) -> u64 {
        self.totals[..place].last().copied().unwrap_or(0)
    }

    /// A margin of 0.25 reserves a quarter more than is expected, and one of -1 admits all.
    pub fn plan(&self, capacity: u64, margin: f64) -> Plan {
        let reserved = |expected: u64| (expected as f64 * (1.0 + margin)) as u64;
        let admitted = self.totals.partition_point(|&total| reserved(total) <= capacity);
        Plan { admitted, room: capacity - reserved(self.ahead_of(admitted)) }
    }
}

impl Plan {
    pub fn decide(self, place: usize) -> Decision {
        if place < self.admitted {
            Decision::Admit
        } else if place == self.admitted && self.room > 0 {
            Decision::Throttle(self.room)
        } else {
            Decision::Defer
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Decision::*;
    use super::*;

    #[test]
    fn small_devices_go_first_and_a_margin_leaves_less_room() {
        let queue = Queue::new([0, 10, 30, 100].into_iter());
        let decisions =
            |capacity, margin| [0, 1, 2, 3].map(|place| queue.plan(capacity, margin).decide(place));
        assert_eq!(decisions(140, 0.0), [Admit; 4]);
        assert_eq!(decisions(50, 0.0), [Admit, Admit, Admit, Throttle(10)]);
        assert_eq!(decisions(40, 0.0), [Admit, Admit, Admit, Defer]);
        assert_eq!(decisions(50, 1.0), [Admit, Admit, Throttle(30), Defer]);
        assert_eq!(decisions(0, -1.0), [Admit; 4]);
    }
}
