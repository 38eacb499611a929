//! A collector whose clock steps, on real Apache Kafka.

use std::net::{Ipv4Addr, UdpSocket};
use std::time::Duration;

use flowseer_decoding::datagram::build::Header;
use flowseer_evaluation::synthetic::Export;
use flowseer_schemas::Second;
use flowseer_schemas::messages::{Gap, Rate, Threshold};
use flowseer_schemas::raw::Heartbeat;
use flowseer_schemas::topics::Topic;

use crate::collect::start_collect;
use crate::harness::kafka::Kafka;
use crate::harness::{Sandbox, now, succeed, wait_until};
use crate::live::start_run;
use crate::recovery::NOON;

/// One incoming flow of ten bytes to 10.0.0.`device`.
fn flow(device: u8, second: Second) -> Vec<u8> {
    let fields = [(8, 0xcb00_7101, 4), (12, 0x0a00_0000 + u128::from(device), 4), (1, 10, 4)];
    Header { exported: second, ..Header::default() }.ipfix_record(&fields)
}

fn vouch(kafka: &Kafka, collector: &str, from: Second, to: Second) {
    kafka.heartbeat(
        &Heartbeat::Live { collector: collector.to_owned(), from: from.start(), to: to.start() },
        4,
    );
}

#[test]
fn a_heartbeat_across_a_step_leaves_the_other_collectors_data_untouched() {
    let mut sandbox = Sandbox::new();
    let Some(kafka) = Kafka::for_sandbox(&mut sandbox) else { return };
    let mut run = start_run(sandbox.set("rates.streams.all", "incoming"));
    for second in (0..3_730).map(|second| NOON + second) {
        let exporter = Ipv4Addr::new(192, 0, 2, 1).into();
        kafka.datagram(&Export { exporter, received: second.start(), payload: flow(1, second) }, 4);
        vouch(&kafka, "good", second, second + 1);
        match second - NOON {
            600 => vouch(&kafka, "bad", second, second + 16),
            601..700 => vouch(&kafka, "bad", second + 15, second + 16),
            2_700 => vouch(&kafka, "bad", second, second + 1_801),
            _ => vouch(&kafka, "bad", second, second + 1),
        }
    }
    kafka.flush();
    kafka.wait_for(&mut run, NOON + 3_730);
    let outputs = kafka.outputs();
    assert!(outputs.rates.len() == 3_730 && outputs.rates.iter().all(|rate| rate.flows == 1));
    assert_eq!((outputs.volumes[0].bytes_at_close, outputs.gaps.len()), (36_000, 0));
    assert_eq!(kafka.values::<Threshold>(Topic::Thresholds).len(), 1);
    assert_eq!(kafka.counters().get("late_records"), None);
}

/// Adds the seconds in the file `offset` to the system clock. libfaketime crashes beside the allocator.
const STEPPING_CLOCK: &str = r#"
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    int status = syscall(SYS_clock_gettime, clock, time);
    if (clock == CLOCK_REALTIME) {
        char text[16] = "";
        int file = open("offset", O_RDONLY);
        time->tv_sec += read(file, text, sizeof text - 1) > 0 ? atol(text) : 0;
        close(file);
    }
    return status;
}
"#;

#[test]
fn collect_rides_out_steps_of_the_system_clock_either_way() {
    let mut sandbox = Sandbox::new();
    let Some(kafka) = Kafka::for_sandbox(&mut sandbox) else { return };
    sandbox.write("clock.c", STEPPING_CLOCK);
    succeed(&mut sandbox.program("cc", "-shared -fPIC -o clock.so clock.c"));
    let run = start_run(sandbox.set("rates.streams.all", "incoming"));
    let step = |sandbox: &Sandbox, offset: &str| {
        sandbox.write("next", offset);
        std::fs::rename(sandbox.path("next"), sandbox.path("offset")).unwrap();
    };
    step(&sandbox, "+0");
    sandbox.environment("LD_PRELOAD", "./clock.so");
    let (mut collect, addresses) = start_collect(&sandbox, "127.0.0.1:0");
    wait_until("seconds are published", || kafka.last_second().is_some());

    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    for (offset, first) in ["+1800", "+0", "-1800", "+0", "+7200"].into_iter().zip((1..).step_by(20)) {
        step(&sandbox, offset);
        for device in first..first + 20 {
            socket.send_to(&flow(device, now().second()), addresses[0]).unwrap();
            std::thread::sleep(Duration::from_millis(50));
        }
    }
    collect.wait_for("the system clock has stepped", 3);
    let end = now().second();
    wait_until("all is published", || kafka.last_second() > Some(end));
    collect.stop();
    run.stop();
    assert!(kafka.last_second() < Some(now().second()));
    assert_eq!(kafka.values::<Rate>(Topic::Rates).iter().map(|rate| rate.flows).sum::<u64>(), 100);
    assert_eq!(kafka.values::<Gap>(Topic::Gaps), []);
}
