//! Flows that a test spells out one by one.

use flowseer_decoding::{Address, Flow};
use flowseer_schemas::Second;
use flowseer_schemas::raw::Heartbeat;

use super::operators::{Message, Pipeline};

/// 2024-01-01T00:00:00Z
pub const START: Second = Second(1_704_067_200);

pub fn address(text: &str) -> Address {
    text.parse::<std::net::IpAddr>().unwrap().into()
}

/// From so many seconds after [`START`] to so many, through 192.0.2.1. It is received as it ends.
pub fn flow(src: &str, dst: &str, seconds: std::ops::Range<i64>, bytes: u64) -> Flow {
    Flow {
        received: (START + seconds.end).start(),
        exporter: address("192.0.2.1"),
        start: Some((START + seconds.start).start()),
        end: Some((START + seconds.end).start()),
        src_addr: Some(address(src)),
        dst_addr: Some(address(dst)),
        src_port: Some(40_000),
        dst_port: Some(443),
        protocol: Some(6),
        bytes: Some(bytes),
        ..Flow::default()
    }
}

impl Pipeline {
    /// Feeds those of the flows that are received in these seconds after [`START`], as a collector would that listens
    /// all that time. It commits once a minute.
    pub fn listen(&mut self, seconds: std::ops::Range<i64>, flows: &[Flow]) {
        let mut flows = flows.to_vec();
        flows.sort();
        let vouch = |from: i64, to: i64| {
            Message::Heartbeat(Heartbeat::Live {
                collector: "c".to_owned(),
                from: (START + from).start(),
                to: (START + to).start(),
            })
        };
        self.feed(0, &vouch(seconds.start, seconds.start));
        for from in seconds.clone().step_by(10) {
            let to = (from + 10).min(seconds.end);
            let [first, end] =
                [from, to].map(|edge| flows.partition_point(|flow| flow.received < (START + edge).start()));
            self.feed(0, &Message::Flows(flows[first..end].to_vec()));
            self.feed(0, &vouch(from, to));
            if to % 60 == 0 {
                self.commit_all();
            }
        }
        self.commit_all();
    }
}
