//! Tests of the whole: the real binary, real models, real Apache Kafka and real data. `./just test` runs them.

mod anomalies;
mod captures;
mod chaos;
mod check;
mod client;
mod collect;
mod command_line;
mod damage;
mod definitions;
mod deployment;
mod files;
mod foreign_topics;
mod harness;
mod live;
mod operations;
mod overlap;
mod pitfalls;
mod programs;
mod properties;
mod real_data;
mod recovery;
mod scale;
mod security;
mod stretches;
