//! For a benchmark: gives the load role the state of some synthetic days, without forecasting them.
//!
//! Usage: seed_loads BROKERS PREFIX,... MODEL UNIX_SECONDS DAYS, with one network a line as input. The group of the nth
//! is `group-n`. The days end at that time, and in the last one two routers report every group.

mod seeding;

use std::error::Error;

use flowseer_operators::groups::GroupSettings;
use flowseer_operators::settings::Settings;
use flowseer_operators::stage::{LoadStage, Stage};
use flowseer_schemas::contract::Task;
use flowseer_schemas::topics::Topic;
use flowseer_schemas::{Address, FiveMinutes, Second};
use flowseer_state::loads::{LoadSums, PointLoads, Subject, WindowSums};
use flowseer_state::sums::{DeviceBytes, Point, Side};
use flowseer_state::{Changes, State};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

const DAY: i64 = 24 * FiveMinutes::PER_HOUR;

fn main() -> Result<(), Box<dyn Error>> {
    let [_, brokers, prefixes, model, end, days] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: seed_loads BROKERS PREFIX,... MODEL UNIX_SECONDS DAYS".into());
    };
    let mut settings = Settings::default();
    for (number, line) in std::io::stdin().lines().enumerate() {
        let group = GroupSettings { networks: vec![line?.parse()?], ..GroupSettings::default() };
        settings.groups.insert(format!("group-{number}").into(), group);
    }
    let end = Second(end.parse()?).five_minutes();
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let mut stage = LoadStage::new(&settings, seeding::model(model, Task::Loads)?)?;
    stage.limit_to(end + DAY..end + DAY);
    let mut state = State::new();
    for window in (end.0 - DAY * days.parse::<i64>()?..end.0).map(FiveMinutes) {
        let mut row = |name| {
            let bytes = rng.random_range(1_000_000..100_000_000);
            (Subject::Prefixes(name), DeviceBytes { bytes: [bytes / 4, bytes], lowest_hash: rng.random() })
        };
        let loads = PointLoads {
            rows: settings.groups.keys().cloned().map(&mut row).collect(),
            ..PointLoads::default()
        };
        let routers = if end - window <= DAY { 1..=2 } else { 1..=1 };
        let of_router = |router| {
            let point = Point { exporter: Address::v4(router), process: 0, side: Side::Ingress };
            WindowSums { close: window, window, point, loads: loads.clone() }
        };
        let update =
            |partition| seeding::closing(partition, window.first_second(), (window + 1).first_second());
        let updates = (0..seeding::PARTITIONS).map(update).collect();
        stage.accept(LoadSums { windows: routers.map(of_router).collect(), updates, ..LoadSums::default() });
        stage.close_next()?.ok_or("the window did not close")?;
        let mut changes = Changes::default();
        stage.save(&mut changes)?;
        changes.apply_to(&mut state);
    }
    seeding::write(brokers, prefixes, Topic::LoadState, &state)
}
