//! The operators under a driver that a test controls step by step, with the real starter models.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use flowseer_decoding::Flow;
use flowseer_decoding::datagram::{Datagram, Delivery};
use flowseer_decoding::message::Format;
use flowseer_evaluation::synthetic::Export;
use flowseer_operators::aggregate::{self, Aggregator, Stages};
use flowseer_operators::exporters::Sightings;
use flowseer_operators::forecast::{RateForecaster, RateModels};
use flowseer_operators::inference::{Model, Processor, Runtime};
use flowseer_operators::settings::Settings;
use flowseer_operators::stage::{DeviceStage, HasRoom, LoadStage, RateStage, Stage};
use flowseer_operators::tally::Tally;
use flowseer_schemas::contract::Task;
use flowseer_schemas::raw::Heartbeat;
use flowseer_schemas::{Hour, SHARDS};
use flowseer_state::{Changes, State};

use super::loads::LoadOutputs;
use super::outputs::Outputs;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let library = std::env::var("ORT_DYLIB_PATH").expect("run this through ./just");
    Runtime::load(Path::new(&library), 2.try_into().unwrap()).unwrap()
});

pub fn rate_forecaster(settings: &Settings) -> RateForecaster {
    RateForecaster::new(&settings.rates, RateModels::new(vec![model(Task::Rates)]).unwrap())
}

fn model(task: Task) -> Model {
    let onnx = std::fs::read(super::repository().join("pipeline/models").join(task.file_name())).unwrap();
    Model::load(&RUNTIME, Processor::Cpu, &onnx, task, "starter").unwrap()
}

#[derive(Clone, Debug)]
pub enum Message {
    Datagram(Export),
    Delivered(Export, Delivery),
    Flows(Vec<Flow>),
    Heartbeat(Heartbeat),
}

fn as_datagram(
    Export { exporter, received, payload }: &Export,
    delivery: Delivery,
) -> aggregate::Message<'_> {
    aggregate::Message::Datagram(Datagram {
        exporter: (*exporter).into(),
        received: *received,
        payload,
        delivery,
    })
}

pub struct Pipeline {
    settings: Settings,
    partitions: u32,
    aggregator: Aggregator,
    /// The device workers. Shard `s` is with worker `s` modulo their number.
    devices: Vec<DeviceStage<Model>>,
    rates: RateStage,
    loads: LoadStage,
    states: [State; 4],
    /// What the device workers have broadcast, as compaction leaves it.
    exchange: State,
    /// Of all saves of the device workers.
    pub device_state_written: usize,
    pub outputs: Outputs,
    pub load_outputs: LoadOutputs,
    pub dropped: Vec<(Hour, Arc<str>)>,
    pub tally: Tally,
    pub exporters: Sightings,
}

/// Runs the messages through one partition.
pub fn replay_with(change: impl FnOnce(&mut Settings), messages: &[Message]) -> Pipeline {
    let mut settings = Settings::default();
    change(&mut settings);
    let mut pipeline = Pipeline::new(&settings, 1);
    messages.iter().for_each(|message| pipeline.feed(0, message));
    pipeline.finish()
}

pub fn replay(messages: &[Message]) -> Pipeline {
    replay_with(|_| (), messages)
}

impl Pipeline {
    pub fn new(settings: &Settings, partitions: u32) -> Self {
        Self {
            settings: settings.clone(),
            partitions,
            aggregator: Aggregator::new(settings, Stages::ALL).unwrap(),
            devices: vec![DeviceStage::new(settings, model(Task::Devices)).unwrap()],
            rates: RateStage::new(settings, RateModels::new(vec![model(Task::Rates)]).unwrap()),
            loads: LoadStage::new(settings, model(Task::Loads)).unwrap(),
            load_outputs: LoadOutputs::default(),
            states: Default::default(),
            exchange: State::new(),
            device_state_written: 0,
            outputs: Outputs::default(),
            dropped: Vec::new(),
            tally: Tally::default(),
            exporters: Sightings::default(),
        }
    }

    pub fn feed(&mut self, partition: u32, message: &Message) {
        let message = match message {
            Message::Datagram(export) => as_datagram(export, Delivery::default()),
            Message::Delivered(export, delivery) => as_datagram(export, *delivery),
            Message::Flows(flows) => aggregate::Message::Flows(flows, Format::Raw),
            Message::Heartbeat(heartbeat) => aggregate::Message::Heartbeat(heartbeat),
        };
        self.aggregator.accept(partition, message).unwrap().unwrap();
    }

    /// Hands the sums so far and a partition's watermark to the stages, closes what can be closed, and saves all state.
    pub fn commit(&mut self, partition: u32) {
        self.hand_over([partition]);
        while self.step() {}
    }

    pub fn commit_all(&mut self) {
        self.hand_over(0..self.partitions);
        while self.step() {}
    }

    pub fn hand_over(&mut self, partitions: impl IntoIterator<Item = u32>) {
        let mut aggregated = self.aggregator.take(partitions, self.partitions).unwrap();
        self.tally.merge(&aggregated.tally);
        self.exporters.merge(&aggregated.exporters);
        let workers = self.devices.len();
        for (shard, sums) in aggregated.device_sums().into_iter().enumerate() {
            self.devices[shard % workers].accept(shard, sums);
        }
        aggregated.rate_counts().into_iter().for_each(|(counts, details)| self.rates.accept(counts, details));
        self.loads.accept(aggregated.load_sums());
        let mut changes = Changes::default();
        self.aggregator.save(&mut changes).unwrap();
        changes.apply_to(&mut self.states[0]);
    }

    /// Lets each worker go as far as it can alone, and commit. Returns whether any had something to tell the others.
    pub fn step(&mut self) -> bool {
        let mut has_told = false;
        for worker in 0..self.devices.len() {
            let closed = self.devices[worker].run(|output| {
                self.outputs.volumes.extend(output.volumes);
                self.outputs.device_forecasts.extend(output.forecasts.into_messages());
                if output.has_first_shard {
                    self.outputs.thresholds.extend(output.thresholds);
                    self.outputs.gaps.extend(output.gaps);
                }
                self.dropped.extend(output.dropped.into_iter().map(|device| (output.origin, device)));
                self.tally.merge(&output.tally);
                Ok::<_, flowseer_operators::Error>(HasRoom::Yes)
            });
            assert!(closed.unwrap());
            self.load_outputs.overruns.extend(self.devices[worker].take_overruns());
            let mut changes = Changes::default();
            self.devices[worker].save(&mut changes).unwrap();
            self.device_state_written +=
                changes.0.iter().flat_map(|(_, value)| value).map(Vec::len).sum::<usize>();
            changes.apply_to(&mut self.states[1]);
            let contributions = self.devices[worker].take_contributions();
            for contribution in contributions.0.iter().flat_map(|(_, value)| value) {
                self.devices
                    .iter_mut()
                    .for_each(|stage| stage.hear(flowseer_state::decode(contribution).unwrap()));
                has_told = true;
            }
            contributions.apply_to(&mut self.exchange);
        }
        let closed = self.rates.run(|output| {
            self.outputs.rates.extend(output.rates);
            self.outputs.rate_forecasts.extend(output.forecasts);
            self.outputs.gaps.extend(output.gaps);
            self.load_outputs.anomalies.extend(output.anomalies.clone());
            self.outputs.anomalies.extend(output.anomalies);
            self.tally.merge(&output.tally);
            Ok::<_, flowseer_operators::Error>(HasRoom::Yes)
        });
        assert!(closed.unwrap());
        let mut changes = Changes::default();
        self.rates.save(&mut changes).unwrap();
        changes.apply_to(&mut self.states[2]);
        self.step_loads();
        has_told
    }

    fn step_loads(&mut self) {
        let closed = self.loads.run(|output| {
            self.load_outputs.loads.extend(output.loads);
            self.load_outputs.forecasts.extend(output.forecasts);
            self.load_outputs.gaps.extend(output.gaps);
            self.load_outputs.anomalies.extend(output.anomalies);
            self.tally.merge(&output.tally);
            Ok::<_, flowseer_operators::Error>(HasRoom::Yes)
        });
        assert!(closed.unwrap());
        let mut changes = Changes::default();
        self.loads.save(&mut changes).unwrap();
        changes.apply_to(&mut self.states[3]);
    }

    /// As [`Self::restart`], under other settings.
    pub fn change_settings(&mut self, change: impl FnOnce(&mut Settings)) {
        change(&mut self.settings);
        self.restart();
    }

    /// Carries on from the saved state alone, with new operators.
    pub fn restart(&mut self) {
        self.commit_all();
        let new = Self::new(&self.settings, self.partitions);
        self.aggregator = new.aggregator;
        (0..self.partitions)
            .for_each(|partition| self.aggregator.restore(&self.states[0], partition).unwrap());
        self.rates = new.rates;
        self.rates.restore(&self.states[2]).unwrap();
        self.loads = new.loads;
        self.loads.restore(&mut self.states[3].clone()).unwrap();
        self.rebalance(self.devices.len());
    }

    /// Replaces the device workers with so many new ones, which have only what the last step has saved.
    pub fn rebalance(&mut self, workers: usize) {
        let start = |worker| {
            let mut stage = DeviceStage::new(&self.settings, model(Task::Devices)).unwrap();
            let shards = Vec::from_iter((worker..SHARDS).step_by(workers));
            stage.restore(&mut self.states[1].clone(), &shards).unwrap();
            self.exchange
                .values()
                .for_each(|contribution| stage.hear(flowseer_state::decode(contribution).unwrap()));
            stage
        };
        self.devices = (0..workers).map(start).collect();
    }

    /// As at the end of a backtest.
    pub fn finish(mut self) -> Self {
        (0..self.partitions).for_each(|partition| self.aggregator.finish(partition).unwrap());
        self.commit_all();
        self.devices.iter_mut().for_each(Stage::end_input);
        self.rates.end_input();
        self.loads.end_input();
        while self.step() {}
        self
    }

    pub fn state_bytes(&self) -> usize {
        self.states.iter().flat_map(State::values).map(Vec::len).sum()
    }
}
