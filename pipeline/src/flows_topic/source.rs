//! A flows topic that a command reads a stretch of, beside whatever live run reads it too.

use anyhow::{Context, Result};
use flowseer_decoding::message::Format;
use flowseer_kafka::Cluster;
use flowseer_operators::settings::{Settings, within};
use flowseer_schemas::Second;
use flowseer_schemas::topics::Topic;
use tracing::info;

use super::history::{GROUP, History};
use super::reader::{FlowsReader, check_format};
use crate::config::Config;

/// Each has a consumer of its own, which holds up to 32 MB.
const MAX_PARTITIONS: u32 = 512;

pub struct Source {
    cluster: Cluster,
    /// The one that is really read.
    pub topic: String,
    pub partitions: u32,
    /// With the topic's format.
    pub settings: Settings,
    pub reader: FlowsReader,
}

impl Source {
    pub fn open(config: &Config, topic: &str) -> Result<Self> {
        let mut kafka = config.kafka.clone();
        let mut settings = config.settings();
        kafka.flows_topic = Some(topic.to_owned());
        let cluster = Cluster::connect(&kafka)?;
        let count =
            |topic: &str| cluster.partitions(topic).with_context(|| format!("cannot read the topic {topic}"));
        count(topic)?;
        settings.flows.format = check_format(&cluster, GROUP, settings.flows.format, None)?;
        let mut topic = topic.to_owned();
        if settings.flows.format == Some(Format::Akvorado) {
            topic = kafka.topic(Topic::Relayed);
            info!("Akvorado's messages are read as the live run has put them in order, from {topic}");
        }
        let partitions = count(&topic)?;
        within(&format!("the partitions of {topic}"), partitions, 1..=MAX_PARTITIONS, "")?;
        Ok(Self { reader: FlowsReader::new(&settings.flows)?, cluster, topic, partitions, settings })
    }

    /// Every partition, from that receive time on.
    pub fn histories(&mut self, since: Second) -> Result<Vec<History>> {
        let open =
            |partition| History::open(&self.cluster, &self.topic, partition, since.start(), &mut self.reader);
        (0..self.partitions).map(open).collect()
    }
}
