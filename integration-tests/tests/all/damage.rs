//! Good input of every kind, damaged at random, for each parser that `./just fuzz` also runs.

use std::sync::LazyLock;

use flowseer_decoding::datagram::build::put;
use flowseer_decoding::datagram::{Datagram, Decoded, Decoder};
use flowseer_decoding::exercise::{self, SEPARATOR};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use crate::harness::{Sandbox, traffic};

/// In the order of `exercise::ALL`.
static SAMPLES: LazyLock<[Vec<Vec<u8>>; 5]> = LazyLock::new(|| {
    let exports = traffic::exports();
    let sandbox = Sandbox::new();
    let flows = &traffic::decode(&exports)[..4];
    let datagrams = [5, 9, 10].map(|version| {
        let of_version = exports.iter().filter(|export| export.payload[1] == version);
        of_version.take(4).map(|export| export.payload.clone()).collect::<Vec<_>>()
    });
    let backwards = datagrams.iter().map(|datagrams| datagrams.iter().rev().cloned().collect::<Vec<_>>());
    let netflow =
        backwards.chain(datagrams.clone()).map(|datagrams| datagrams.join(&SEPARATOR[..])).collect();

    let mut sflow = Vec::new();
    put(
        &mut sflow,
        &[(1, 4), (0xc000_0201, 4), (0, 12), (1, 4), (1, 4), (80, 4), (0, 8), (512, 4), (0, 16), (1, 4)],
    );
    put(
        &mut sflow,
        &[
            (1, 4),
            (40, 4),
            (11, 4),
            (1_500, 4),
            (0, 4),
            (24, 4),
            (0x4500_05dc << 32, 8),
            (0x4006 << 16, 4),
            (1, 8),
            (443, 4),
        ],
    );

    sandbox.run("generate --out a.pcap --duration 20s --flows-per-second 2");
    let json = [traffic::goflow2_json, traffic::pmacct, traffic::nfdump_json, traffic::zeek_json]
        .map(|write| traffic::lines(flows, write).into_bytes());
    let rows = [traffic::zeek_log(flows), traffic::nfdump_csv(flows)].map(String::into_bytes);
    let messages = [&json[..], &[traffic::goflow2_protobuf(&flows[0])]].concat();
    [
        netflow,
        vec![sflow],
        messages,
        vec![std::fs::read(sandbox.path("a.pcap")).unwrap(), datagrams[2].concat()],
        [&json[..], &rows].concat(),
    ]
});

#[test]
#[ignore = "./just fuzz starts from these"]
fn write_samples_for_the_fuzzer() {
    let Some(corpus) = std::env::var_os("FLOWSEER_CORPUS").map(std::path::PathBuf::from) else { return };
    for ((name, _), samples) in exercise::ALL.iter().zip(&*SAMPLES) {
        std::fs::create_dir_all(corpus.join(name)).unwrap();
        samples.iter().zip(0..).for_each(|(sample, number)| {
            std::fs::write(corpus.join(format!("{name}/sample-{number}")), sample).unwrap()
        });
    }
}

#[test]
fn a_datagram_that_is_cut_off_counts_for_nothing() {
    let sflow = [&[0, 0, 0, 5], &SAMPLES[1][0][..]].concat();
    let first_of =
        |version| traffic::exports().into_iter().find(|export| export.payload[1] == version).unwrap().payload;
    for payload in [first_of(5), first_of(9), first_of(10), sflow] {
        let flows = |payload: &[u8]| {
            let datagram = Datagram {
                exporter: Default::default(),
                received: Default::default(),
                payload,
                delivery: Default::default(),
            };
            let mut decoded = Decoded::default();
            (Decoder::default().decode(datagram, &mut decoded).is_ok(), !decoded.flows.is_empty())
        };
        assert_eq!((flows(&payload), flows(&payload[..payload.len() - 1])), ((true, true), (false, false)));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_parser_panics_or_yields_more_than_its_input_holds(
        sample: Index,
        damage in prop::collection::vec((any::<Index>(), prop_oneof![any::<u8>(), Just(0), Just(255)]), 0..6),
        cut: Option<Index>,
    ) {
        for ((_, exercise), samples) in exercise::ALL.iter().zip(&*SAMPLES) {
            let mut input = sample.get(samples).clone();
            damage.iter().for_each(|(place, byte)| *place.get_mut(&mut input) = *byte);
            input.truncate(cut.map_or(usize::MAX, |cut| cut.index(input.len())));
            exercise(&input);
        }
    }
}
