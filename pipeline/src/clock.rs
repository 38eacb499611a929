//! The wall clock, and waiting on it in a way that a signal can cut short.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use chrono::{DateTime, Utc};
use flowseer_decoding::text::cells::Calendar;
use flowseer_schemas::{Millis, Second};
use signal_hook::consts::{SIGINT, SIGTERM};

pub fn now() -> Millis {
    DateTime::<Utc>::from(SystemTime::now()).into()
}

/// A time on the command line.
pub fn time_argument(text: &str) -> Result<Second, String> {
    let time = match text.strip_prefix("now") {
        Some("") => Some(now()),
        Some(ago) => ago.strip_prefix('-').and_then(|ago| {
            Some(now() - i64::try_from(humantime::parse_duration(ago).ok()?.as_millis()).ok()?)
        }),
        None => Calendar::default().time(text).ok(),
    };
    time.map(Millis::second)
        .ok_or("write it like 2024-03-25, 2024-03-25T14:00:00Z, now or now-14days".to_owned())
}

/// Set by SIGTERM or SIGINT: finish the work in hand, then stop.
#[derive(Clone)]
pub struct Shutdown(Arc<AtomicBool>);

impl Shutdown {
    pub fn on_signals() -> Result<Self> {
        let requested = Arc::new(AtomicBool::new(false));
        for signal in [SIGTERM, SIGINT] {
            signal_hook::flag::register(signal, requested.clone())?;
        }
        Ok(Self(requested))
    }

    pub fn request(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn requested(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    pub fn sleep(&self, duration: Duration) {
        let started = Instant::now();
        while let Some(left) = duration.checked_sub(started.elapsed()).filter(|_| !self.requested()) {
            std::thread::sleep(left.min(Duration::from_millis(50)));
        }
    }

    pub fn sleep_until(&self, time: Millis) {
        if let Ok(millis @ 1..) = u64::try_from(time - now()) {
            self.sleep(Duration::from_millis(millis));
        }
    }
}
