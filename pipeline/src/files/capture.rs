//! UDP datagrams in pcap files.

use std::fs::File;
use std::io::{BufRead, BufWriter, Write};
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use etherparse::{IpNumber, LaxNetSlice, LaxSlicedPacket, PacketBuilder, TransportSlice};
use flowseer_operators::flow::Address;
use flowseer_operators::netflow::Datagram;
use flowseer_schemas::{Millis, Second};
use indicatif::ProgressBar;
use pcap_file::pcap::{PcapPacket, PcapReader, PcapWriter};
use pcap_file::{DataLink, TsResolution};

use super::Rejected;

pub struct Packet {
    pub file: Arc<Path>,
    /// From 1, as Wireshark counts.
    pub number: u64,
    pub received: Millis,
    exporter: Address,
    payload: Vec<u8>,
}

impl Packet {
    pub fn datagram(&self) -> Datagram<'_> {
        Datagram { exporter: self.exporter, received: self.received, payload: &self.payload }
    }

    pub fn rejected(&self, reason: impl ToString) -> Rejected {
        Rejected::new(&self.file, format!("packet {}", self.number), reason)
    }
}

pub enum Frame {
    Udp(Packet),
    NotUdp,
    Unreadable(Rejected),
}

pub struct CaptureReader {
    file: Arc<Path>,
    /// None once the file has broken off.
    reader: Option<PcapReader<Box<dyn BufRead>>>,
    number: u64,
}

impl CaptureReader {
    pub fn open(path: &Path, progress: &ProgressBar) -> Result<Self> {
        let reader = PcapReader::new(super::open(path, progress)?).context("it is not a whole pcap file")?;
        match reader.header().datalink {
            DataLink::ETHERNET | DataLink::RAW | DataLink::IPV4 | DataLink::IPV6 => {}
            other => bail!("its link type is {other:?}; capture on an Ethernet interface"),
        }
        Ok(Self { file: path.into(), reader: Some(reader), number: 0 })
    }
}

impl Iterator for CaptureReader {
    type Item = Frame;

    fn next(&mut self) -> Option<Frame> {
        let reader = self.reader.as_mut()?;
        let header = reader.header();
        self.number += 1;
        let unreadable =
            |reason| Frame::Unreadable(Rejected::new(&self.file, format!("packet {}", self.number), reason));
        let Ok(raw) = reader.next_raw_packet()? else {
            self.reader = None;
            return Some(unreadable("the capture is cut off or damaged here"));
        };
        let per_milli = if header.ts_resolution == TsResolution::NanoSecond { 1_000_000 } else { 1_000 };
        let received = Second(raw.ts_sec.into()).start() + i64::from(raw.ts_frac / per_milli);
        Some(match udp_in(header.datalink, &raw.data) {
            Ok(Some((exporter, payload))) => {
                let (file, number) = (self.file.clone(), self.number);
                Frame::Udp(Packet {
                    file,
                    number,
                    received,
                    exporter: exporter.into(),
                    payload: payload.to_vec(),
                })
            }
            Ok(None) => Frame::NotUdp,
            Err(reason) => unreadable(reason),
        })
    }
}

fn udp_in(link: DataLink, frame: &[u8]) -> Result<Option<(IpAddr, &[u8])>, &'static str> {
    let packet = match link {
        DataLink::ETHERNET => LaxSlicedPacket::from_ethernet(frame).ok(),
        _ => LaxSlicedPacket::from_ip(frame).ok(),
    };
    let packet = packet.ok_or("the frame is too short or damaged")?;
    let (source, ip): (IpAddr, _) = match &packet.net {
        Some(LaxNetSlice::Ipv4(ip)) => (ip.header().source_addr().into(), ip.payload()),
        Some(LaxNetSlice::Ipv6(ip)) => (ip.header().source_addr().into(), ip.payload()),
        None if packet.stop_err.is_some() => return Err("the frame is too short or damaged"),
        _ => return Ok(None),
    };
    match &packet.transport {
        _ if ip.ip_number != IpNumber::UDP => Ok(None),
        _ if ip.fragmented => Err("it is an IP fragment"),
        Some(TransportSlice::Udp(udp)) if !ip.incomplete => Ok(Some((source, udp.payload()))),
        _ => Err("only the start of the datagram was captured; raise the snap length"),
    }
}

pub struct CaptureWriter {
    writer: PcapWriter<BufWriter<File>>,
    frame: Vec<u8>,
}

impl CaptureWriter {
    pub fn create(path: &Path) -> Result<Self> {
        Ok(Self { writer: PcapWriter::new(BufWriter::new(File::create(path)?))?, frame: Vec::new() })
    }

    /// Wraps the datagram as if it had been sent to port 2055 of a documentation address.
    pub fn write(&mut self, datagram: Datagram<'_>) -> Result<()> {
        let ethernet = PacketBuilder::ethernet2([2, 0, 0, 0, 0, 1], [2, 0, 0, 0, 0, 2]);
        let IpAddr::V4(exporter) = datagram.exporter.ip() else {
            bail!("only IPv4 exporters can be written")
        };
        self.frame.clear();
        ethernet
            .ipv4(exporter.octets(), [192, 0, 2, 254], 64)
            .udp(50_000, 2_055)
            .write(&mut self.frame, datagram.payload)?;
        let time = Duration::from_millis(datagram.received.0.try_into()?);
        self.writer.write_packet(&PcapPacket::new(time, self.frame.len() as u32, &self.frame))?;
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        Ok(self.writer.into_writer().flush()?)
    }
}
