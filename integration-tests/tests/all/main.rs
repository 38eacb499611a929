//! Tests of the whole: the real binary, real models, real Apache Kafka and real data. `./just test` runs them.

mod command_line;
mod definitions;
mod harness;
mod live;
mod properties;
mod real_data;
