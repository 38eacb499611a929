//! The operators under a driver that a test controls step by step, with the real starter models.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use flowseer_decoding::Flow;
use flowseer_decoding::datagram::Datagram;
use flowseer_decoding::message::Format;
use flowseer_operators::aggregate::{self, Aggregator, Gathered, Lanes};
use flowseer_operators::devices::{DeviceForecaster, HourWindows};
use flowseer_operators::exporters::Sightings;
use flowseer_operators::inference::{Model, Processor, Runtime};
use flowseer_operators::partial::Partial;
use flowseer_operators::rates::{RateForecaster, RateModels, SecondWindows};
use flowseer_operators::settings::Settings;
use flowseer_operators::synthetic::Export;
use flowseer_operators::tally::Tally;
use flowseer_schemas::Hour;
use flowseer_schemas::contract::Task;
use flowseer_schemas::raw::Heartbeat;
use flowseer_schemas::stored::{Changes, State};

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
    Flows(Vec<Flow>),
    Heartbeat(Heartbeat),
}

pub struct Pipeline {
    settings: Settings,
    partitions: u32,
    aggregator: Aggregator,
    hours: HourWindows,
    devices: DeviceForecaster,
    seconds: SecondWindows,
    rates: RateForecaster,
    states: [State; 3],
    pub outputs: Outputs,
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
            aggregator: Aggregator::new(settings, Lanes::BOTH).unwrap(),
            hours: HourWindows::new(settings),
            devices: DeviceForecaster::new(settings, model(Task::Devices)).unwrap(),
            seconds: SecondWindows::new(&settings.rates),
            rates: rate_forecaster(settings),
            states: Default::default(),
            outputs: Outputs::default(),
            dropped: Vec::new(),
            tally: Tally::default(),
            exporters: Sightings::default(),
        }
    }

    pub fn feed(&mut self, partition: u32, message: &Message) {
        let message = match message {
            Message::Datagram(Export { exporter, received, payload }) => {
                aggregate::Message::Datagram(Datagram {
                    exporter: (*exporter).into(),
                    received: *received,
                    payload,
                })
            }
            Message::Flows(flows) => aggregate::Message::Flows(flows, Format::Raw),
            Message::Heartbeat(heartbeat) => aggregate::Message::Heartbeat(heartbeat),
        };
        self.aggregator.accept(partition, message).unwrap().unwrap();
    }

    /// Hands a partition's sums to the lanes, closes what can be closed, and saves all state.
    pub fn commit(&mut self, partition: u32) {
        let Gathered { sums, counts, report, tally, exporters, .. } =
            self.aggregator.drain(partition, self.partitions).unwrap();
        self.tally.merge(&tally);
        self.exporters.merge(&exporters);
        self.hours.accept(Partial { rows: sums, report: report.clone() }, &self.devices);
        self.seconds.accept(Partial { rows: counts, report });
        self.close(false);

        let [mut aggregate, mut devices, mut rates] = <[Changes; 3]>::default();
        self.aggregator.save(partition, &mut aggregate).unwrap();
        self.hours.save(&mut devices).and_then(|()| self.devices.save(&mut devices)).unwrap();
        self.seconds.save(&mut rates).and_then(|()| self.rates.save(&mut rates)).unwrap();
        [aggregate, devices, rates]
            .into_iter()
            .zip(&mut self.states)
            .for_each(|(changes, state)| changes.apply_to(state));
    }

    pub fn commit_all(&mut self) {
        (0..self.partitions).for_each(|partition| self.commit(partition));
    }

    /// Carries on from the saved state alone, with new operators.
    pub fn restart(&mut self) {
        self.commit_all();
        let new = Self::new(&self.settings, self.partitions);
        (self.aggregator, self.hours, self.devices) = (new.aggregator, new.hours, new.devices);
        (self.seconds, self.rates) = (new.seconds, new.rates);
        let [aggregate, devices, rates] = &self.states;
        self.aggregator.restore(aggregate, &Vec::from_iter(0..self.partitions), self.partitions).unwrap();
        self.hours.restore(devices).and_then(|()| self.devices.restore(devices)).unwrap();
        self.seconds.restore(rates).and_then(|()| self.rates.restore(rates)).unwrap();
    }

    /// As at the end of a backtest.
    pub fn finish(mut self) -> Self {
        (0..self.partitions).for_each(|partition| self.aggregator.finish(partition).unwrap());
        self.commit_all();
        self.close(true);
        self
    }

    pub fn state_bytes(&self) -> usize {
        self.states.iter().flat_map(State::values).map(Vec::len).sum()
    }

    fn close(&mut self, at_end: bool) {
        let next = if at_end { HourWindows::drain_next } else { HourWindows::close_next };
        while let Some(output) = next(&mut self.hours, &mut self.devices).unwrap() {
            self.outputs.volumes.extend(output.volumes);
            self.outputs.thresholds.extend(output.thresholds);
            self.outputs.device_forecasts.extend(output.forecasts.into_messages());
            self.outputs.gaps.extend(output.gap);
            self.dropped.extend(output.dropped.into_iter().map(|device| (output.origin, device)));
            self.tally.merge(&output.tally);
        }
        let next = if at_end { SecondWindows::drain_next } else { SecondWindows::close_next };
        while let Some(rates) = next(&mut self.seconds, &mut self.tally) {
            let output = self.rates.observe(rates).unwrap();
            self.outputs.rates.extend(output.rates);
            self.outputs.rate_forecasts.extend(output.forecasts);
            self.outputs.gaps.extend(output.gaps);
            self.outputs.anomalies.extend(output.anomalies);
        }
    }
}
