use etherparse::PacketBuilder;

use super::*;
use crate::datagram::build::put;

const TIME: Millis = Millis(1_704_110_430_250);
const V6: [u8; 16] = [0x20, 1, 0xd, 0xb8, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1];

fn payload() -> Vec<u8> {
    (0..3_000).map(|index| index as u8).collect()
}

fn ip(v6: bool) -> Vec<u8> {
    let builder = if v6 {
        PacketBuilder::ipv6(V6, V6, 64)
    } else {
        PacketBuilder::ipv4([192, 0, 2, 1], [192, 0, 2, 9], 64)
    };
    let mut packet = Vec::new();
    builder.udp(1, 2_055).write(&mut packet, &payload()).unwrap();
    packet
}

fn expected(v6: bool) -> Content {
    Content::Udp {
        port: 1,
        sender: if v6 { Address::from(V6) } else { Address::v4(0xc000_0201) },
        received: TIME,
        payload: payload(),
    }
}

/// Big-endian, in microseconds.
fn pcap(link: u128, frames: &[Vec<u8>]) -> Vec<u8> {
    let mut file = Vec::new();
    put(&mut file, &[(0xa1b2_c3d4, 4), (2, 2), (4, 2), (0, 8), (65_535, 4), (link, 4)]);
    for frame in frames {
        put(
            &mut file,
            &[(TIME.second().0 as u128, 4), (250_000, 4), (frame.len() as u128, 4), (frame.len() as u128, 4)],
        );
        file.extend(frame);
    }
    file
}

fn contents(file: &[u8]) -> Vec<Content> {
    Capture::new(file).unwrap().map(|(_, content)| content).collect()
}

#[test]
fn every_link_type_gives_the_same_datagram() {
    for (v6, ether_type) in [(false, [0x08, 0]), (true, [0x86, 0xdd])] {
        let links: [(_, &[&[u8]]); 7] = [
            (1, &[&[0; 12], &ether_type]),
            (1, &[&[0; 12], &[0x88, 0xa8, 0, 1, 0x81, 0, 0, 2], &ether_type]),
            (1, &[&[0; 12], &[0x88, 0x47, 0, 1, 0, 64, 0, 2, 1, 64]]),
            (101, &[]),
            (0, &[&[2, 0, 0, 0]]),
            (113, &[&[0; 14], &ether_type]),
            (276, &[&ether_type, &[0; 18]]),
        ];
        for (link, header) in links {
            assert_eq!(
                contents(&pcap(link, &[[header.concat(), ip(v6)].concat()])),
                [expected(v6)],
                "{link}"
            );
        }
    }
}

#[test]
fn pcapng_times_follow_their_interfaces_resolution() {
    let block = |kind: u128, fields: &[(u128, usize)], data: &[u8]| {
        let mut out = Vec::new();
        let length = 12 + (fields.iter().map(|field| field.1).sum::<usize>() + data.len()) as u128;
        put(&mut out, &[&[(kind, 4), (length, 4)], fields].concat());
        out.extend(data);
        put(&mut out, &[(length, 4)]);
        out
    };
    let packet =
        |interface, units: u128| block(6, &[(interface, 4), (units, 8), (3_028, 4), (3_028, 4)], &ip(false));
    let file = [
        block(0x0a0d_0d0a, &[(0x1a2b_3c4d, 4), (1, 2), (0, 2), (u64::MAX.into(), 8)], &[]),
        block(1, &[(101, 2), (0, 6)], &[]),
        block(1, &[(101, 2), (0, 6), (9, 2), (1, 2), (9, 1), (0, 7)], &[]),
        packet(0, TIME.0 as u128 * 1_000),
        block(5, &[(0, 12)], &[]),
        packet(1, TIME.0 as u128 * 1_000_000),
    ]
    .concat();
    assert_eq!(contents(&file), [expected(false), expected(false)]);
    let cut = Content::Unreadable(format!("the capture is cut off here, after {TIME}"));
    assert_eq!(contents(&file[..file.len() - 9]), [expected(false), cut]);
}

#[test]
fn fragments_are_joined_in_any_order_and_a_missing_one_is_reported() {
    for v6 in [false, true] {
        let whole = ip(v6);
        let (header, udp) = whole.split_at(if v6 { 40 } else { 20 });
        let fragment = |index: usize| {
            let part = udp.chunks(1_200).nth(index).unwrap();
            let more = u128::from(index < 2);
            let mut out = Vec::new();
            let length = part.len() as u128;
            let offset = 150 * index as u128;
            if v6 {
                put(&mut out, &[(6 << 28, 4), (8 + length, 2), (44, 1)]);
                out.extend(&header[7..]);
                put(&mut out, &[(17 << 8, 2), (offset << 3 | more, 2), (77, 4)]);
            } else {
                put(&mut out, &[(0x4500, 2), (20 + length, 2), (77, 2), (more << 13 | offset, 2)]);
                out.extend(&header[8..]);
            }
            [&out, part].concat()
        };
        assert_eq!(contents(&pcap(101, &[2, 0, 1].map(fragment))), [expected(v6)]);
        assert!(
            matches!(&contents(&pcap(101, &[0, 2].map(fragment)))[..], [Content::Unreadable(why)] if why.contains("missing"))
        );
    }
}
