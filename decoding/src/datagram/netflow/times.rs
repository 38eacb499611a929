//! When a record's flow began and ended, on its exporter's clock.

use flowseer_schemas::{Hour, Millis, Second};

use super::element::Element::{self, *};
use super::element::set_of;
use super::message::Header;
use super::record::Record;

/// All that [`Record::times`] reads.
pub const TIME_ELEMENTS: u64 = set_of(&[
    StartUptime,
    EndUptime,
    StartSeconds,
    EndSeconds,
    StartMillis,
    EndMillis,
    StartNtp,
    EndNtp,
    StartMicrosAgo,
    EndMicrosAgo,
    BootMillis,
    DurationMillis,
    DurationMicros,
    ObservationMillis,
]);
const NTP_TO_UNIX_SECONDS: u32 = 2_208_988_800;
/// How long before or after its export a flow can believably have ended.
const BELIEVABLE_END: std::ops::RangeInclusive<i64> = -24 * Hour::MILLIS..=5 * 60 * Second::MILLIS;

/// The times of two readings of a 32-bit uptime, which showed `uptime` at `exported`.
///
/// The counter wraps every 49.7 days, and a flow may end just after its header was stamped, so differences are
/// signed. If the uptime is unknown, or is not the one that timed the flow, the flow ends when it was exported.
#[inline]
pub fn from_uptimes(exported: Millis, uptime: Option<u32>, first: u32, last: u32) -> (Millis, Millis) {
    let end = end_from_uptime(exported, uptime, last);
    (start_from_uptimes(end, first, last), end)
}

// An export time has 32 bits of seconds, so these sums cannot overflow.
#[inline(always)]
pub fn end_from_uptime(exported: Millis, uptime: Option<u32>, last: u32) -> Millis {
    let since_export = i64::from(last.wrapping_sub(uptime.unwrap_or(last)) as i32);
    Millis(exported.0 + if BELIEVABLE_END.contains(&since_export) { since_export } else { 0 })
}

#[inline(always)]
pub fn start_from_uptimes(end: Millis, first: u32, last: u32) -> Millis {
    Millis(end.0 + i64::from(first.wrapping_sub(last) as i32))
}

impl Record<'_> {
    #[inline(always)]
    pub fn boot(self) -> Option<Millis> {
        self.non_zero(BootMillis).map(|millis| Millis(millis as i64))
    }

    /// Absolute times come first, then uptimes, then what a duration or the time of an event tells.
    #[inline(always)]
    pub fn times(self, header: &Header, boot: Option<Millis>) -> (Option<Millis>, Option<Millis>) {
        let exported = header.exported;
        let mut start = self.absolute_time([StartMillis, StartNtp, StartSeconds, StartMicrosAgo], exported);
        let mut end = self.absolute_time([EndMillis, EndNtp, EndSeconds, EndMicrosAgo], exported);
        if start.is_none() && end.is_none() {
            let first = self.number(StartUptime);
            let last = self.number(EndUptime);
            if let (Some(from), Some(to)) = (first.or(last), last.or(first)) {
                let uptime =
                    header.uptime.or_else(|| self.boot().or(boot).map(|boot| (exported - boot) as u32));
                let (from, to) = from_uptimes(exported, uptime, from as u32, to as u32);
                (start, end) = (first.and(Some(from)), last.and(Some(to)));
            }
        }
        if start.is_some() && end.is_some() {
            return (start, end);
        }
        let duration =
            self.number(DurationMillis).or(self.number(DurationMicros).map(|micros| micros / 1_000));
        let duration = duration.map(|millis| i64::from(millis as u32));
        let observed = self.non_zero(ObservationMillis).map(|millis| Millis(millis as i64));
        let end = end.or_else(|| Some(start? + duration?)).or(observed).or(duration.and(Some(exported)));
        (start.or_else(|| Some(end? - duration?)), end)
    }

    #[inline(always)]
    fn absolute_time(
        self,
        [millis, ntp, seconds, micros_ago]: [Element; 4],
        exported: Millis,
    ) -> Option<Millis> {
        if let Some(millis) = self.non_zero(millis) {
            Some(Millis(millis as i64))
        } else if let Some(ntp) = self.non_zero(ntp) {
            // Wrapping carries the date across the end of NTP's era in 2036.
            let second = Second(((ntp >> 32) as u32).wrapping_sub(NTP_TO_UNIX_SECONDS).into());
            // Half a microsecond is added, since a whole millisecond has no exact binary fraction.
            Some(second.start() + ((((ntp & 0xffff_ffff) + 2_148) * 1_000) >> 32) as i64)
        } else if let Some(seconds) = self.non_zero(seconds) {
            Some(Second(seconds as i64).start())
        } else {
            self.number(micros_ago).map(|micros| exported - (micros / 1_000) as i64)
        }
    }
}
