//! Settings from one TOML file and the environment. docs/settings.md explains each.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use figment::Figment;
use figment::providers::{Env, Format, Toml};
use flowseer_operators::exporters::ExporterSettings;
use flowseer_operators::inference::Provider;
use flowseer_operators::settings::{
    DeviceSettings, FlowSettings, RateSettings, Settings, ThresholdSettings, within,
};
use flowseer_schemas::topics::Topic;
use serde::{Deserialize, Serialize};

use crate::collect::CollectConfig;

const DAY: u64 = 86_400;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub kafka: KafkaConfig,
    pub inference: InferenceConfig,
    pub collect: CollectConfig,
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
        let config: Self =
            Figment::from(Toml::string(&text)).merge(overrides).extract().map_err(|error| {
                let from_file = error.metadata.as_ref().is_some_and(|source| source.name.contains("TOML"));
                let source =
                    file.filter(|_| from_file).map_or("the environment".into(), Path::to_string_lossy);
                match error.path.join(".") {
                    setting if setting.is_empty() => anyhow!("{source}: {}", error.kind),
                    setting => anyhow!("setting `{setting}` in {source}: {}", error.kind),
                }
            })?;
        config.kafka.validate()?;
        config.collect.validate()?;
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

    const MANUAL: &str = include_str!("../../docs/settings.md");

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
