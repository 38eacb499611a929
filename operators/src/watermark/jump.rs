//! Tells a collector's clock that has stepped ahead from time that has really passed.
//!
//! A watermark never moves back, so following a wrong clock for one message would close windows that the other
//! collectors are still filling.

use flowseer_schemas::Millis;

/// Whether the watermark may follow `received`. A time more than `tolerance` milliseconds ahead is believed once such
/// times have gone on for that long, with no message on time among them. Until then, `pending` holds the first and
/// the newest of them.
pub fn believes(
    pending: &mut Option<(Millis, Millis)>,
    received: Millis,
    watermark: Option<Millis>,
    tolerance: i64,
) -> bool {
    let Some(watermark) = watermark.filter(|&watermark| received >= watermark) else { return true };
    let (first, newest) =
        pending.map_or((received, received), |(first, newest)| (first.min(received), newest.max(received)));
    let is_believed = received - watermark <= tolerance || received - first >= tolerance;
    *pending = (!is_believed).then_some((first, newest));
    is_believed
}
