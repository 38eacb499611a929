//! The Prometheus metrics. docs/operations.md explains each.

use std::collections::BTreeMap;
use std::sync::{LazyLock, Mutex, PoisonError};

use flowseer_evaluation::scoring::{Confusions, Errors, Outcome, Settled, TASKS};
use flowseer_operators::exporters::Seen;
use flowseer_operators::tally::Counter;
use flowseer_schemas::Millis;
use prometheus::core::Collector;
use prometheus::{
    CounterVec, GaugeVec, HistogramOpts, HistogramVec, Opts, Registry, Result, TextEncoder,
    exponential_buckets,
};

use crate::clock;
use crate::observed::Observed;

pub static METRICS: LazyLock<Metrics> =
    LazyLock::new(|| Metrics::new().expect("the metrics have valid, distinct names"));

pub struct Metrics {
    pub owned_partitions: GaugeVec,
    pub lag: GaugeVec,
    pub progress: GaugeVec,
    pub load_seconds: GaugeVec,
    pub commit_seconds: HistogramVec,
    pub failures: CounterVec,
    pub inference_seconds: HistogramVec,
    pub tracked_devices: GaugeVec,
    pub buffered_messages: GaugeVec,
    pub anomalies: CounterVec,
    device_answers: CounterVec,
    rate_cases: CounterVec,
    rate_errors: CounterVec,
    /// Each role's, with their providers.
    models: Mutex<BTreeMap<&'static str, Vec<(String, &'static str)>>>,
    /// Of each role's newest forecast.
    origins: Mutex<BTreeMap<&'static str, Millis>>,
    registry: Registry,
}

/// A registry that hands back what it is given.
pub struct Family(Registry);

impl Family {
    fn new() -> Result<Self> {
        Registry::new_custom(Some("flowseer".to_owned()), None).map(Self)
    }

    fn add<M: Collector + Clone + 'static>(&self, metric: M) -> Result<M> {
        self.0.register(Box::new(metric.clone())).map(|()| metric)
    }

    pub fn gauge(&self, name: &str, labels: &[&str], help: &str) -> Result<GaugeVec> {
        self.add(GaugeVec::new(Opts::new(name, help), labels)?)
    }

    fn counter(&self, name: &str, labels: &[&str], help: &str) -> Result<CounterVec> {
        self.add(CounterVec::new(Opts::new(name, help), labels)?)
    }

    /// From a quarter of a millisecond to a minute.
    fn seconds(&self, name: &str, labels: &[&str], help: &str) -> Result<HistogramVec> {
        self.add(HistogramVec::new(
            HistogramOpts::new(name, help).buckets(exponential_buckets(0.00025, 4.0, 10)?),
            labels,
        )?)
    }
}

impl Metrics {
    fn new() -> Result<Self> {
        let all = Family::new()?;
        Ok(Self {
            owned_partitions: all.gauge(
                "owned_partitions",
                &["role"],
                "Input partitions worked on; 0 while standing by",
            )?,
            lag: all.gauge("lag_messages", &["role", "partition"], "Messages not read yet")?,
            progress: all.gauge(
                "progress_timestamp_seconds",
                &["partition"],
                "The receive time that an input partition has passed",
            )?,
            load_seconds: all.gauge("state_load_seconds", &["role"], "How long the last takeover took")?,
            commit_seconds: all.seconds("commit_seconds", &["role"], "The time of a transaction")?,
            failures: all.counter(
                "failures_total",
                &["role", "kind"],
                "Failures after which a role started over",
            )?,
            inference_seconds: all.seconds("inference_seconds", &["role"], "The time of one batch")?,
            device_answers: all.counter(
                "device_answers_total",
                &["task", "by", "kind"],
                "Scored device forecasts and their baselines",
            )?,
            rate_cases: all.counter(
                "rate_cases_total",
                &["stream", "kind"],
                "Scored steps of rate forecasts",
            )?,
            rate_errors: all.counter(
                "rate_error_total",
                &["stream", "by"],
                "Their absolute errors, and those of the baselines",
            )?,
            anomalies: all.counter("anomalies_total", &["stream"], "Anomalies found")?,
            models: Mutex::default(),
            tracked_devices: all.gauge("tracked_devices", &[], "Devices forecast at the last close")?,
            buffered_messages: all.gauge(
                "buffered_messages",
                &[],
                "Messages that collect has yet to deliver",
            )?,
            origins: Mutex::default(),
            registry: all.0,
        })
    }

    pub fn forecast_made(&self, role: &'static str, origin: Millis) {
        self.origins.lock().unwrap_or_else(PoisonError::into_inner).insert(role, origin);
    }

    pub fn models_in_use(&self, role: &'static str, models: Vec<(String, &'static str)>) {
        self.models.lock().unwrap_or_else(PoisonError::into_inner).insert(role, models);
    }

    pub fn score_devices(&self, settled: &Settled) {
        for (index, task) in TASKS.into_iter().enumerate() {
            let Confusions { model, last_hour, yesterday } = Confusions::of_hour(settled, index);
            for (by, answers) in [("model", model), ("last_hour", last_hour), ("yesterday", yesterday)] {
                for (kind, count) in
                    [("hits", answers.hits), ("predicted", answers.predicted), ("actual", answers.actual)]
                {
                    self.device_answers.with_label_values(&[task, by, kind]).inc_by(count as f64);
                }
            }
        }
    }

    pub fn score_rates(&self, outcome: &Outcome<'_>) {
        let stream = &*outcome.forecast.stream;
        let sums = outcome.errors().fold(Errors::default(), Errors::merge);
        for (kind, count) in [("all", sums.cases as f64), ("in_interval", sums.coverage)] {
            self.rate_cases.with_label_values(&[stream, kind]).inc_by(count);
        }
        for (by, error) in
            [("model", sums.mae), ("mean_30s", sums.mae_mean_30s), ("last_value", sums.mae_last_value)]
        {
            self.rate_errors.with_label_values(&[stream, by]).inc_by(error);
        }
    }

    /// Takes away what now belongs to another worker, where it would grow stale here.
    pub fn forget_role(&self, role: &str, partitions: &[u32]) {
        self.owned_partitions.with_label_values(&[role]).set(0.0);
        self.origins.lock().unwrap_or_else(PoisonError::into_inner).remove(role);
        for partition in partitions.iter().map(u32::to_string) {
            // They are absent if the role never got as far as measuring them.
            let _ = self.lag.remove_label_values(&[role, &partition]);
            let _ = (role == "aggregate").then(|| self.progress.remove_label_values(&[&partition]));
        }
        if role == "devices" {
            self.tracked_devices.reset();
        }
    }
}

type ExporterValue = fn(&Seen) -> Option<f64>;

// Gaps can be taken back, so they are gauges.
const EXPORTER_METRICS: [(&str, &str, ExporterValue); 8] = [
    ("exporter_records_total", "Flow records", |seen| Some(seen.records as f64)),
    ("exporter_bytes_total", "Bytes reported, scaled by sampling", |seen| Some(seen.bytes as f64)),
    ("exporter_unknown_sampler_records_total", "Records not scaled for want of a rate", |seen| {
        Some(seen.unknown_sampler_records as f64)
    }),
    ("exporter_sampling_rate", "The rate of its latest record", |seen| seen.sampling_rate.map(f64::from)),
    ("exporter_clock_skew_seconds", "How far its clock is ahead", |seen| {
        seen.clock_skew_seconds.map(|skew| skew as f64)
    }),
    ("exporter_sequence_gaps", "Breaks in its sequence numbers", |seen| Some(seen.sequence_gaps as f64)),
    ("exporter_missed", "Datagrams or records in those breaks", |seen| {
        Some((seen.missed_datagrams + seen.missed_records) as f64)
    }),
    ("exporter_missing_templates", "Templates that its data waits for", |seen| {
        Some(seen.missing_templates.as_ref().map_or(0, Vec::len) as f64)
    }),
];

/// Adds a command's own gauges, at each scrape.
pub type Gauges = Box<dyn Fn(&Family) -> Result<()> + Send + Sync>;

pub fn render(observed: &Observed, gauges: Option<&Gauges>) -> Result<String> {
    let now = Family::new()?;
    gauges.map_or(Ok(()), |add| add(&now))?;
    for &counter in Counter::ALL {
        let metric = now.counter(&format!("{}_total", counter.name()), &[], counter.meaning())?;
        metric.with_label_values::<&str>(&[]).inc_by(observed.tally.get(counter) as f64);
    }
    for (name, help, value) in EXPORTER_METRICS {
        let values = observed.exporters.iter().filter_map(|(exporter, seen)| Some((exporter, value(seen)?)));
        if name.ends_with("_total") {
            let metric = now.counter(name, &["exporter"], help)?;
            values.for_each(|(exporter, value)| metric.with_label_values(&[exporter]).inc_by(value));
        } else {
            let metric = now.gauge(name, &["exporter"], help)?;
            values.for_each(|(exporter, value)| metric.with_label_values(&[exporter]).set(value));
        }
    }
    let in_use =
        now.gauge("model_info", &["role", "model", "provider"], "The models in use, and where they run")?;
    for (&role, models) in METRICS.models.lock().unwrap_or_else(PoisonError::into_inner).iter() {
        models
            .iter()
            .for_each(|(model, provider)| in_use.with_label_values(&[role, model, provider]).set(1.0));
    }
    let age = now.gauge(
        "forecast_age_seconds",
        &["role"],
        "The time since the origin of the role's newest forecast",
    )?;
    for (role, &origin) in METRICS.origins.lock().unwrap_or_else(PoisonError::into_inner).iter() {
        age.with_label_values(&[role]).set((clock::now() - origin) as f64 / 1e3);
    }
    TextEncoder::new().encode_to_string(&[METRICS.registry.gather(), now.0.gather()].concat())
}
