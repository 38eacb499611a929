//! A table of volumes as sums for the device stage.

use std::net::IpAddr;
use std::sync::Arc;

use flowseer_schemas::{Address, Device, Hour, SHARDS};
use flowseer_state::sums::{Coverage, DeviceBytes, DeviceSums, NO_HASH, Point, PointSums, WatermarkUpdate};

use crate::networks::DeviceMap;
use crate::settings::DeviceSettings;
use crate::tally::{Counter, Tally};

pub struct VolumesTable {
    devices: DeviceMap,
    /// A table holds only devices to begin with, so the default networks leave none of them out.
    has_networks: bool,
}

impl VolumesTable {
    pub fn new(settings: &DeviceSettings) -> Self {
        Self {
            devices: settings.map(),
            has_networks: settings.networks != DeviceSettings::default().networks,
        }
    }

    /// A name that is an address, perhaps with its site, is treated as in a flow. The error counts what is left out.
    fn device(&self, name: Arc<str>) -> Result<Device, Counter> {
        let (address, site) =
            name.split_once('@').map_or((&*name, None), |(address, site)| (address, Some(site)));
        match address.parse::<IpAddr>().map(Address::from) {
            Ok(address) if self.has_networks && !self.devices.is_device(address) => {
                Err(if address.is_v4() { Counter::UnmatchedIpv4Bytes } else { Counter::UnmatchedIpv6Bytes })
            }
            Ok(address) => Ok(self.devices.resolve(address, site)),
            Err(_) => Ok(Device::Named(name)),
        }
    }

    /// What each shard gets for one hour. That hour counts as observed.
    pub fn hour(&self, hour: Hour, volumes: Vec<(Arc<str>, u64)>, tally: &mut Tally) -> Vec<DeviceSums> {
        let point = Point::undirected(Address::default());
        let mut points =
            vec![PointSums { close: hour, hour, point, devices: Vec::new(), sample: Vec::new() }; SHARDS];
        for (name, bytes) in volumes {
            match self.device(name) {
                Ok(device) => points[device.shard()]
                    .devices
                    .push((device, DeviceBytes { bytes: [bytes, 0], lowest_hash: [NO_HASH; 2] })),
                Err(counter) => tally.add(counter, bytes),
            }
        }
        let end = (hour + 1).first_second();
        let coverage = Coverage { heartbeats: vec![(hour.first_second(), end)], ..Coverage::default() };
        let update =
            WatermarkUpdate { partitions: 1, watermark: Some(end), coverage, ..WatermarkUpdate::default() };
        let of_shard = |point| DeviceSums {
            points: vec![point],
            hours: [(hour, hour)].into(),
            outages: Vec::new(),
            updates: vec![update.clone()],
        };
        points.into_iter().map(of_shard).collect()
    }
}
