//! The frames of a pcap or pcapng file, each with its time and link type.

use std::io::{BufRead, ErrorKind};

use flowseer_schemas::{Millis, Second};
use pcap_file::pcap::PcapReader;
use pcap_file::pcapng::PcapNgReader;
use pcap_file::pcapng::blocks::interface_description::{
    InterfaceDescriptionBlock, InterfaceDescriptionOption,
};
use pcap_file::pcapng::blocks::{ENHANCED_PACKET_BLOCK, PACKET_BLOCK, SIMPLE_PACKET_BLOCK};
use pcap_file::{DataLink, Endianness, PcapError, TsResolution};

const PCAPNG: [u8; 4] = [0x0a, 0x0d, 0x0d, 0x0a];
const MAX_INTERFACES: usize = 4_096;

pub fn is_capture(start: &[u8]) -> bool {
    let is_pcap = |magic: u32| matches!(magic, 0xa1b2_c3d4 | 0xa1b2_3c4d);
    start.first_chunk().is_some_and(|&magic| {
        magic == PCAPNG || is_pcap(u32::from_be_bytes(magic)) || is_pcap(u32::from_le_bytes(magic))
    })
}

pub struct Frame<'a> {
    pub time: Millis,
    pub link: DataLink,
    pub data: &'a [u8],
}

pub enum Container<R: BufRead> {
    Pcap(PcapReader<R>),
    /// With the body of the latest packet block.
    PcapNg(Box<PcapNgReader<R>>, Vec<u8>),
}

fn cause(error: PcapError) -> &'static str {
    match error {
        PcapError::IoError(error) if error.kind() == ErrorKind::UnexpectedEof => "cut off",
        _ => "damaged",
    }
}

impl<R: BufRead> Container<R> {
    pub fn open(mut input: R) -> Result<Self, String> {
        let opened = if input.fill_buf().is_ok_and(|start| start.starts_with(&PCAPNG)) {
            PcapNgReader::new(input).map(|reader| Self::PcapNg(Box::new(reader), Vec::new()))
        } else {
            PcapReader::new(input).map(Self::Pcap)
        };
        opened.map_err(|error| format!("the capture is {} in its header", cause(error)))
    }

    /// Nothing can be read after an error, which says in a word or two what is wrong with the file.
    pub fn next_frame<T>(&mut self, visit: impl FnOnce(Frame<'_>) -> T) -> Result<Option<T>, &'static str> {
        match self {
            Self::Pcap(reader) => {
                let header = reader.header();
                let Some(raw) = reader.next_raw_packet().transpose().map_err(cause)? else { return Ok(None) };
                let per_milli =
                    if header.ts_resolution == TsResolution::NanoSecond { 1_000_000 } else { 1_000 };
                let time = Second(raw.ts_sec.into()).start() + i64::from(raw.ts_frac / per_milli);
                Ok(Some(visit(Frame { time, link: header.datalink, data: &raw.data })))
            }
            Self::PcapNg(reader, body) => {
                while reader.interfaces().len() <= MAX_INTERFACES {
                    // The library's own parsing takes every timestamp for nanoseconds.
                    let Some(block) = reader.next_raw_block().transpose().map_err(cause)? else {
                        return Ok(None);
                    };
                    match block.type_ {
                        ENHANCED_PACKET_BLOCK => block.body[..].clone_into(body),
                        PACKET_BLOCK | SIMPLE_PACKET_BLOCK => return Err("in an obsolete or untimed form"),
                        _ => continue,
                    }
                    return enhanced_packet(reader, body).map(visit).map(Some).ok_or("damaged");
                }
                Err("past the limit of 4,096 interfaces")
            }
        }
    }
}

fn enhanced_packet<'a>(reader: &PcapNgReader<impl BufRead>, body: &'a [u8]) -> Option<Frame<'a>> {
    let (header, data) = body.split_first_chunk::<20>()?;
    let word = |index: usize| match reader.section().endianness {
        Endianness::Big => u32::from_be_bytes(header.as_chunks().0[index]),
        Endianness::Little => u32::from_le_bytes(header.as_chunks().0[index]),
    };
    let interface = reader.interfaces().get(word(0) as usize)?;
    let time = time_of(u64::from(word(1)) << 32 | u64::from(word(2)), interface)?;
    Some(Frame { time, link: interface.linktype, data: data.get(..word(3) as usize)? })
}

fn time_of(units: u64, interface: &InterfaceDescriptionBlock<'_>) -> Option<Millis> {
    let mut per_second = 1_000_000;
    let mut offset = 0;
    for option in &interface.options {
        match *option {
            InterfaceDescriptionOption::IfTsResol(power @ ..0x80) => {
                per_second = 10_u128.checked_pow(power.into())?
            }
            InterfaceDescriptionOption::IfTsResol(power) => per_second = 1 << (power & 0x7f),
            InterfaceDescriptionOption::IfTsOffset(seconds) => offset = seconds as i64,
            _ => {}
        }
    }
    let time = Second(offset).start() + i64::try_from(u128::from(units) * 1_000 / per_second).ok()?;
    // As far as a pcap's timestamps go.
    u32::try_from(time.second().0).is_ok().then_some(time)
}
