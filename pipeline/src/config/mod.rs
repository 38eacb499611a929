//! Settings from one TOML file and the environment. docs/settings.md explains each.

mod listeners;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use figment::Figment;
use figment::providers::{Env, Format, Toml};
use flowseer_kafka::KafkaConfig;
use flowseer_operators::groups::{GroupSettings, LoadSettings};
use flowseer_operators::settings::{
    DeviceSettings, ExporterSettings, FlowSettings, RateSettings, Settings, ThresholdSettings, within,
};
use flowseer_schemas::topics::Topic;
use serde::{Deserialize, Serialize};

pub use self::listeners::{CollectConfig, ServeConfig};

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
    loads: LoadSettings,
    groups: BTreeMap<Arc<str>, GroupSettings>,
    exporters: Vec<ExporterSettings>,
}

fn validate_kafka(kafka: &KafkaConfig) -> Result<()> {
    for (setting, name) in [("prefix", &kafka.prefix), ("flows_topic", &kafka.topic(Topic::Flows))] {
        let legal = name.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter));
        ensure!(
            legal && (1..=220).contains(&name.len()),
            "setting `kafka.{setting}`: {name:?} must be 1 to 220 letters, digits, '.', '_' or '-'"
        );
    }
    within("kafka.partitions", kafka.partitions, 1..=4_096, "")?;
    within("kafka.replicas", kafka.replicas.unwrap_or(1), 1..=64, "")?;
    within("kafka.retention", kafka.retention.as_secs(), 3_600..=36_500 * DAY, " s")?;
    within("kafka.series_retention", kafka.series_retention.as_secs(), 3_600..=36_500 * DAY, " s")?;
    within("kafka.commit_interval", kafka.commit_interval.as_millis(), 1..=60_000, " ms")?;
    within("kafka.idle_after", kafka.idle_after.as_millis(), 100..=3_600_000, " ms")?;
    Ok(within("kafka.connect_timeout", kafka.connect_timeout.as_millis(), 100..=3_600_000, " ms")?)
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
        let mut config: Self = sources.extract().map_err(|error| {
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
        validate_kafka(&config.kafka)?;
        config.collect.validate()?;
        within("inference.threads", config.inference.threads.map_or(1, NonZeroUsize::get), 1..=256, "")?;
        config.settings().validate()?;
        config.read_names()?;
        Ok(config)
    }

    fn read_names(&mut self) -> Result<()> {
        let Some(path) = &self.devices.names else { return Ok(()) };
        let names = crate::files::names::read(path)
            .with_context(|| format!("setting `devices.names`: cannot use {}", path.display()))?;
        let is_known = |site: &&str| {
            self.exporters
                .iter()
                .any(|entry| entry.site.as_ref().is_some_and(|known| known.to_lowercase() == *site))
        };
        if let Some(site) = names.sites().find(|site| !is_known(site)) {
            bail!(
                "setting `devices.names`: {} has the site {site:?}, which no entry of `exporters` has",
                path.display()
            );
        }
        self.devices.name_table = names.into();
        Ok(())
    }

    /// The part that the operators go by.
    pub fn settings(&self) -> Settings {
        let Self { flows, devices, threshold, rates, loads, groups, exporters, .. } = self.clone();
        Settings { flows, devices, threshold, rates, loads, groups, exporters }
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
