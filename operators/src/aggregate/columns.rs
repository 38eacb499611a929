//! Flow records as the exporter stated them, gathered column by column.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use arrow::array::{ArrayRef, FixedSizeBinaryArray, PrimitiveArray, RecordBatch, TimestampMillisecondArray};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::datatypes::{ArrowPrimitiveType, UInt8Type, UInt16Type, UInt32Type, UInt64Type};
use flowseer_schemas::Millis;
use serde::{Deserialize, Serialize};

use crate::Result;

/// An address of either family in 16 bytes, with IPv4 mapped into IPv6.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Address(pub [u8; 16]);

impl Address {
    pub fn v4(bits: u32) -> Self {
        Self(Ipv4Addr::from_bits(bits).to_ipv6_mapped().octets())
    }

    pub fn bits(self) -> u128 {
        u128::from_be_bytes(self.0)
    }

    pub fn is_v4(self) -> bool {
        self.bits() >> 32 == 0xffff
    }

    pub fn ip(self) -> IpAddr {
        Ipv6Addr::from(self.0).to_canonical()
    }
}

impl From<IpAddr> for Address {
    fn from(ip: IpAddr) -> Self {
        match ip {
            IpAddr::V4(ip) => Self::v4(ip.to_bits()),
            IpAddr::V6(ip) => Self(ip.octets()),
        }
    }
}

/// One record on its way into the columns. `None` is what the exporter did not say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flow {
    pub exporter: Address,
    pub received: Millis,
    /// What the exporter's clock showed when it sent the record.
    pub exported: Millis,
    pub start: Millis,
    pub end: Millis,
    pub src_addr: Option<Address>,
    pub dst_addr: Option<Address>,
    pub src_port: Option<u16>,
    pub dst_port: Option<u16>,
    pub protocol: Option<u8>,
    pub bytes: Option<u64>,
    pub packets: Option<u64>,
    pub sampling_rate: Option<u32>,
}

/// A column whose values may be unknown. An unknown value reads as zero.
#[derive(Debug, Default)]
pub struct Column<T> {
    pub values: Vec<T>,
    known: Vec<bool>,
}

impl<T: Copy + Default> Column<T> {
    fn push(&mut self, value: Option<T>) {
        self.values.push(value.unwrap_or_default());
        self.known.push(value.is_some());
    }

    pub fn get(&self, row: usize) -> Option<T> {
        self.known[row].then(|| self.values[row])
    }

    fn truncate(&mut self, rows: usize) {
        self.values.truncate(rows);
        self.known.truncate(rows);
    }

    fn nulls(&self) -> Option<NullBuffer> {
        let known = &self.known;
        known.contains(&false).then(|| BooleanBuffer::collect_bool(known.len(), |row| known[row]).into())
    }

    fn to_array<A: ArrowPrimitiveType<Native = T>>(&self) -> ArrayRef
    where
        T: arrow::datatypes::ArrowNativeType,
    {
        Arc::new(PrimitiveArray::<A>::new(self.values.clone().into(), self.nulls()))
    }
}

fn address_array(addresses: &[Address], nulls: Option<NullBuffer>) -> Result<ArrayRef> {
    let words: Vec<u128> = addresses.iter().map(|address| u128::from_ne_bytes(address.0)).collect();
    Ok(Arc::new(FixedSizeBinaryArray::try_new(16, Buffer::from_vec(words), nulls)?))
}

fn time_array(times: &[Millis]) -> ArrayRef {
    Arc::new(TimestampMillisecondArray::from_iter_values(times.iter().map(|time| time.0)).with_timezone_utc())
}

macro_rules! flow_columns {
    (always: $($plain:ident: $plain_type:ty),*; optional: $($optional:ident: $optional_type:ty),*) => {
        /// Clearing keeps the memory, so filling these allocates nothing once they have grown.
        #[derive(Debug, Default)]
        pub struct FlowColumns {
            $(pub $plain: Vec<$plain_type>,)*
            $(pub $optional: Column<$optional_type>,)*
        }

        impl FlowColumns {
            #[inline]
            pub fn push(&mut self, flow: &Flow) {
                $(self.$plain.push(flow.$plain);)*
                $(self.$optional.push(flow.$optional);)*
            }

            pub fn get(&self, row: usize) -> Flow {
                Flow { $($plain: self.$plain[row],)* $($optional: self.$optional.get(row),)* }
            }

            pub fn truncate(&mut self, rows: usize) {
                $(self.$plain.truncate(rows);)*
                $(self.$optional.truncate(rows);)*
            }
        }
    };
}

flow_columns! {
    always: exporter: Address, received: Millis, exported: Millis, start: Millis, end: Millis;
    optional: src_addr: Address, dst_addr: Address, src_port: u16, dst_port: u16, protocol: u8,
        bytes: u64, packets: u64, sampling_rate: u32
}

impl FlowColumns {
    pub fn len(&self) -> usize {
        self.received.len()
    }

    pub fn is_empty(&self) -> bool {
        self.received.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = Flow> + '_ {
        (0..self.len()).map(|row| self.get(row))
    }

    /// The columns that a stream's predicate can name, followed by `derived`.
    pub(crate) fn to_batch(&self, derived: Vec<(&'static str, ArrayRef)>) -> Result<RecordBatch> {
        let stated = [
            ("exporter", address_array(&self.exporter, None)?),
            ("received", time_array(&self.received)),
            ("start", time_array(&self.start)),
            ("end", time_array(&self.end)),
            ("src_addr", address_array(&self.src_addr.values, self.src_addr.nulls())?),
            ("dst_addr", address_array(&self.dst_addr.values, self.dst_addr.nulls())?),
            ("src_port", self.src_port.to_array::<UInt16Type>()),
            ("dst_port", self.dst_port.to_array::<UInt16Type>()),
            ("protocol", self.protocol.to_array::<UInt8Type>()),
            ("bytes", self.bytes.to_array::<UInt64Type>()),
            ("packets", self.packets.to_array::<UInt64Type>()),
            ("sampling_rate", self.sampling_rate.to_array::<UInt32Type>()),
        ];
        let columns = stated.into_iter().chain(derived).map(|(name, column)| (name, column, true));
        Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
    }
}
