//! The files in json/ are generated from the types. `UPDATE_SCHEMAS=1 ./just test` writes them anew.

use std::path::Path;

use flowseer_schemas::messages::*;
use flowseer_schemas::topics::Topic;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;

fn check<Message: JsonSchema>(topic: Topic) {
    let generator = SchemaSettings::draft2020_12().for_serialize().into_generator();
    let schema = serde_json::to_string_pretty(&generator.into_root_schema_for::<Message>()).unwrap() + "\n";
    let name = format!("json/{}.json", topic.name("").trim_start_matches('.'));
    let file = Path::new(&std::env::var("CARGO_MANIFEST_DIR").unwrap()).join(&name);
    if std::env::var_os("UPDATE_SCHEMAS").is_some() {
        std::fs::write(&file, &schema).unwrap();
    }
    assert_eq!(std::fs::read_to_string(file).unwrap(), schema, "{name} is out of date");
}

#[test]
fn the_json_schemas_are_those_of_the_types() {
    check::<Volume>(Topic::Volumes);
    check::<Threshold>(Topic::Thresholds);
    check::<DeviceForecast>(Topic::DeviceForecasts);
    check::<Rate>(Topic::Rates);
    check::<RateForecast>(Topic::RateForecasts);
    check::<Anomaly>(Topic::Anomalies);
    check::<Load>(Topic::Loads);
    check::<LoadForecast>(Topic::LoadForecasts);
    check::<Overrun>(Topic::Overruns);
    check::<Gap>(Topic::Gaps);
    check::<Counters>(Topic::Counters);
}
