//! Settings from one TOML file and the environment. docs/settings.md explains each.

mod security;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use figment::Figment;
use figment::providers::{Env, Format, Toml};
use flowseer_operators::exporters::ExporterSettings;
use flowseer_operators::settings::{
    DeviceSettings, FlowSettings, RateSettings, Settings, ThresholdSettings, within,
};
use flowseer_schemas::topics::Topic;
use serde::{Deserialize, Serialize};

use self::security::{SaslConfig, TlsConfig, dotted};
pub use self::security::{Secret, SecretFile, secret};
use crate::collect::CollectConfig;
use crate::serve::ServeConfig;

const DAY: u64 = 86_400;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub kafka: KafkaConfig,
    pub inference: InferenceConfig,
    pub collect: CollectConfig,
    pub serve: ServeConfig,
    pub metrics: MetricsConfig,
    pub log: LogConfig,
    pub training: TrainingConfig,
    flows: FlowSettings,
    devices: DeviceSettings,
    threshold: ThresholdSettings,
    rates: RateSettings,
    exporters: Vec<ExporterSettings>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KafkaConfig {
    pub brokers: String,
    pub prefix: String,
    pub flows_topic: Option<String>,
    pub partitions: i32,
    pub replicas: Option<i32>,
    #[serde(with = "humantime_serde")]
    pub retention: Duration,
    #[serde(with = "humantime_serde")]
    pub commit_interval: Duration,
    #[serde(with = "humantime_serde")]
    pub idle_after: Duration,
    #[serde(with = "humantime_serde")]
    pub connect_timeout: Duration,
    pub settings_revision: u32,
    tls: TlsConfig,
    sasl: SaslConfig,
    #[serde(deserialize_with = "dotted")]
    client: BTreeMap<String, Secret>,
    #[serde(deserialize_with = "dotted")]
    client_files: BTreeMap<String, SecretFile>,
}

impl Default for KafkaConfig {
    fn default() -> Self {
        Self {
            brokers: "localhost:9092".to_owned(),
            prefix: "flowseer".to_owned(),
            flows_topic: None,
            partitions: 4,
            replicas: None,
            retention: Duration::from_secs(7 * DAY),
            commit_interval: Duration::from_millis(100),
            idle_after: Duration::from_secs(5),
            connect_timeout: Duration::from_secs(10),
            settings_revision: 0,
            tls: TlsConfig::default(),
            sasl: SaslConfig::default(),
            client: BTreeMap::new(),
            client_files: BTreeMap::new(),
        }
    }
}

impl KafkaConfig {
    pub fn topic(&self, topic: Topic) -> String {
        self.flows_topic.clone().filter(|_| topic == Topic::Flows).unwrap_or_else(|| topic.name(&self.prefix))
    }

    fn validate(&self) -> Result<()> {
        for (setting, name) in [("prefix", &self.prefix), ("flows_topic", &self.topic(Topic::Flows))] {
            let legal = name.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter));
            ensure!(
                legal && (1..=220).contains(&name.len()),
                "setting `kafka.{setting}`: {name:?} must be 1 to 220 letters, digits, '.', '_' or '-'"
            );
        }
        within("kafka.partitions", self.partitions, 1..=4_096, "")?;
        within("kafka.replicas", self.replicas.unwrap_or(1), 1..=64, "")?;
        within("kafka.retention", self.retention.as_secs(), 3_600..=36_500 * DAY, " s")?;
        within("kafka.commit_interval", self.commit_interval.as_millis(), 1..=60_000, " ms")?;
        within("kafka.idle_after", self.idle_after.as_millis(), 100..=3_600_000, " ms")?;
        Ok(within("kafka.connect_timeout", self.connect_timeout.as_millis(), 100..=3_600_000, " ms")?)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct InferenceConfig {
    pub provider: Provider,
    pub library: Option<PathBuf>,
    pub models: Option<PathBuf>,
    pub threads: Option<NonZeroUsize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Provider {
    #[default]
    Auto,
    Cuda,
    Cpu,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MetricsConfig {
    pub listen: Option<SocketAddr>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LogConfig {
    pub format: LogFormat,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TrainingConfig {
    pub python: Option<PathBuf>,
}

impl Config {
    pub fn load(file: Option<&Path>) -> Result<Self> {
        let text = match file {
            Some(file) => {
                std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?
            }
            None => String::new(),
        };
        // Kubernetes sets variables such as FLOWSEER_PORT by itself; a setting always has a section.
        let overrides = Env::prefixed("FLOWSEER_").filter(|name| name.as_str().contains("__")).split("__");
        let mut sources = Figment::from(Toml::string(&text)).merge(&overrides);
        // A password such as `007` or `[x` is text, whatever else it could be read as.
        let is_text = |key: &str| {
            ["kafka.sasl.", "kafka.client.", "kafka.tls.key_password", "serve.token"]
                .iter()
                .any(|start| key.starts_with(start))
        };
        for (key, value) in overrides.iter().filter(|(key, _)| is_text(key.as_str())) {
            sources = sources.merge((key.as_str(), value));
        }
        let config: Self = sources.extract().map_err(|error| {
            // A syntax error quotes its line, which may hold a secret.
            let problem = error.kind.to_string();
            let is_quoted = |line: &&str| {
                line.trim_start_matches(|c: char| c.is_ascii_digit() || c == ' ').starts_with('|')
            };
            let problem = problem.lines().filter(|line| !is_quoted(line)).collect::<Vec<_>>().join(": ");
            let from_file = error.metadata.as_ref().is_some_and(|source| source.name.contains("TOML"));
            let source = file.filter(|_| from_file).map_or("the environment".into(), Path::to_string_lossy);
            match error.path.join(".") {
                setting if setting.is_empty() => anyhow!("{source}: {problem}"),
                setting => anyhow!("setting `{setting}` in {source}: {problem}"),
            }
        })?;
        config.kafka.validate()?;
        config.collect.validate()?;
        within("inference.threads", config.inference.threads.map_or(1, NonZeroUsize::get), 1..=256, "")?;
        config.settings().validate()?;
        Ok(config)
    }

    /// The part that the operators go by.
    pub fn settings(&self) -> Settings {
        let Self { flows, devices, threshold, rates, exporters, .. } = self.clone();
        Settings { flows, devices, threshold, rates, exporters }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MANUAL: &str = include_str!("../../../docs/settings.md");

    #[test]
    fn the_manual_shows_every_setting_with_its_default() {
        let example = MANUAL.split("```toml").nth(1).unwrap().split("```").next().unwrap();
        assert_eq!(Figment::from(Toml::string(example)).extract::<Config>().unwrap(), Config::default());
        let mut sections = serde_json::to_value(Config::default()).unwrap();
        sections["exporters"] = serde_json::to_value(ExporterSettings::default()).unwrap();
        for (section, settings) in sections.as_object().unwrap() {
            let shown = example.split(&format!("[{section}]")).nth(1).unwrap().split("\n\n").next().unwrap();
            for key in settings.as_object().unwrap().keys() {
                assert!(shown.contains(key), "{section}.{key} is not in docs/settings.md");
            }
        }
    }
}
