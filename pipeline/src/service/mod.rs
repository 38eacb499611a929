//! A process that runs until it is told to stop: its threads, their health, and what they have observed.

mod health;
pub mod http;
pub mod metrics;
mod probes;

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use tracing::info;

use self::health::Health;
use self::metrics::{Family, Gauges};
use crate::clock::Shutdown;
use crate::config::MetricsConfig;
use crate::observed::Observed;

const FIRST_REPORT: Duration = Duration::from_secs(5);
const REPORT_INTERVAL: Duration = Duration::from_secs(60);

pub type Task<'a> = Box<dyn FnOnce() -> Result<()> + Send + 'a>;

pub struct Service {
    pub shutdown: Shutdown,
    pub health: Health,
    observed: Mutex<Observed>,
    gauges: OnceLock<Gauges>,
}

impl Service {
    pub fn start(config: &MetricsConfig) -> Result<Arc<Self>> {
        let service = Arc::new(Self {
            shutdown: Shutdown::on_signals()?,
            health: Health::default(),
            observed: Mutex::default(),
            gauges: OnceLock::new(),
        });
        if let Some(address) = config.listen {
            let address = http::listen("metrics.listen", address, service.probes().merge(service.metrics()))?;
            info!("metrics are at http://{address}/metrics");
        }
        Ok(service)
    }

    fn observed(&self) -> MutexGuard<'_, Observed> {
        self.observed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A command does this once at most.
    pub fn add_gauges(&self, add: impl Fn(&Family) -> prometheus::Result<()> + Send + Sync + 'static) {
        self.gauges.get_or_init(|| Box::new(add));
    }

    pub fn record(&self, observed: &Observed) {
        self.observed().merge(observed);
    }

    /// Returns whether there was anything to tell.
    pub fn report(&self) -> bool {
        let observed = self.observed().clone();
        observed.log()
    }

    /// Runs each task on a thread. One task's end stops the others, so that the process can be restarted whole.
    pub fn run(&self, tasks: Vec<Task<'_>>) -> Result<()> {
        std::thread::scope(|scope| {
            let threads: Vec<_> = tasks.into_iter().map(|task| scope.spawn(task)).collect();
            let mut next_report = Instant::now() + FIRST_REPORT;
            while !threads.iter().any(|thread| thread.is_finished()) {
                std::thread::sleep(Duration::from_millis(50));
                if Instant::now() > next_report && self.report() {
                    next_report = Instant::now() + REPORT_INTERVAL;
                }
            }
            self.shutdown.request();
            let results: Vec<_> = threads.into_iter().map(|thread| thread.join()).collect();
            results
                .into_iter()
                .try_for_each(|result| result.unwrap_or_else(|_| Err(anyhow!("a thread panicked"))))
        })
    }
}
