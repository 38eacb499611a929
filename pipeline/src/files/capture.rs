//! Writes datagrams to a pcap file.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use etherparse::PacketBuilder;
use flowseer_decoding::datagram::Datagram;
use pcap_file::pcap::{PcapPacket, PcapWriter};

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
