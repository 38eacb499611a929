//! The times of a flow that comes as named values.

use flowseer_schemas::{Hour, Millis, Second};

use super::names::Field::{self, *};
use super::{Fields, Value};
use crate::Flow;
use crate::text::cells::{Calendar, KNOWN_TIMES, Unclear, Written, quoted};

const ZONE_STEP_MILLIS: i64 = 15 * 60 * Second::MILLIS;
const MAX_ZONE_MILLIS: i64 = 14 * Hour::MILLIS;
/// How far a collector's clock may be ahead of the time on its own Kafka message.
const STAMP_LEAD_MILLIS: i64 = 60 * Second::MILLIS;
/// nfdump works out a duration even when it has no end, and gets millions of years.
const MAX_SECONDS: f64 = 1e9;

/// None for the ways in which producers write a time that they do not have: zeros, or 1970 in their own zone.
fn written_time(text: &str, calendar: Calendar) -> Result<Option<Written>, Unclear> {
    if text.starts_with("0000-00-00") || text.parse() == Ok(0.0) {
        return Ok(None);
    }
    let is_unset = |written: &Written| matches!(written, Written::Local(local) if local.and_utc().timestamp_millis().abs() <= MAX_ZONE_MILLIS);
    Ok(Some(calendar.written(text)?).filter(|written| !is_unset(written)))
}

impl Fields<'_> {
    /// `written` is the Kafka timestamp, if the flow comes from a topic.
    pub(super) fn times(&self, calendar: Calendar, written: Option<Millis>) -> Result<Flow, Unclear> {
        let offset =
            written.filter(|_| calendar.zone.is_none()).map_or(0, |written| self.zone_offset(written));
        let first_of = |fields: &[Field]| -> Result<Option<Millis>, Unclear> {
            fields.iter().find_map(|&field| self.time(field, calendar, offset).transpose()).transpose()
        };
        let during = first_of(&[During])?;
        let duration = self.duration()?;
        let mut start = first_of(&[Earliest, Start, StartNanos])?;
        let mut end = first_of(&[Latest, End, EndNanos])?;
        if start.is_none() && end.is_none() {
            start = during;
        }
        if let Some(duration) = duration {
            (start, end) =
                (start.or(end.map(|end| end - duration)), end.or(start.map(|start| start + duration)));
        }
        end = end.or(during.filter(|&during| Some(during) >= start));
        // A collector's arithmetic can wrap. Such a time is none, and could not be written and read again.
        let [start, end] = [start, end].map(|time| time.filter(|time| KNOWN_TIMES.contains(&time.0)));
        let exported = first_of(&[Exported])?;
        // Suricata stamps an event when it writes it.
        let logged = during.filter(|_| self.is_suricatas());
        let received = first_of(&[Received, ReceivedNanos, Flushed])?
            .or(written)
            .or(logged)
            .or(exported)
            .or(end.max(start));
        let received = received
            .filter(|time| KNOWN_TIMES.contains(&time.0))
            .ok_or_else(|| "it has no time from 1970 to 2106".to_owned())?;
        Ok(Flow { received, exported, start, end, ..Flow::default() })
    }

    /// pmacct writes its collector's local time and does not say so. The message's own timestamp shows the
    /// zone, as long as rows are written within a quarter of an hour.
    fn zone_offset(&self, written: Millis) -> i64 {
        let local = [Flushed, Received, Exported].into_iter().find_map(|field| {
            match written_time(&self.text(field)?, Calendar::default()) {
                Ok(Some(Written::Local(local))) => Some(Millis::from(local.and_utc())),
                _ => None,
            }
        });
        let lead = local.map_or(0, |local| local - written - STAMP_LEAD_MILLIS);
        let offset = lead + (-lead).rem_euclid(ZONE_STEP_MILLIS);
        if offset.abs() <= MAX_ZONE_MILLIS { offset } else { 0 }
    }

    fn time(&self, field: Field, calendar: Calendar, local_offset: i64) -> Result<Option<Millis>, Unclear> {
        if let (ReceivedNanos | StartNanos | EndNanos, Some(&Value::Whole(nanos))) =
            (field, self.value(field))
        {
            return Ok((nanos > 0).then_some(Millis((nanos / 1_000_000) as i64)));
        }
        let Some(text) = self.text(field) else { return Ok(None) };
        let Some(written) = written_time(&text, calendar)? else { return Ok(None) };
        let offset = if matches!(written, Written::Local(_)) { local_offset } else { 0 };
        Ok(Some(calendar.instant(written, &text)? - offset))
    }

    fn duration(&self) -> Result<Option<i64>, Unclear> {
        let Some(text) = self.text(Seconds) else { return Ok(None) };
        let seconds = text.replace(',', ".").parse::<f64>();
        let seconds =
            seconds.map_err(|_| format!("the duration {} is not a number of seconds", quoted(&text)))?;
        Ok((0.0..MAX_SECONDS).contains(&seconds).then(|| (seconds * 1e3).round() as i64))
    }
}
