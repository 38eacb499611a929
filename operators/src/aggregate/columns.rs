//! Flows that are ready to be counted, gathered column by column.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, FixedSizeBinaryArray, PrimitiveArray, RecordBatch, TimestampMillisecondArray, UInt32Array,
};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::datatypes::{ArrowPrimitiveType, UInt8Type, UInt16Type, UInt32Type, UInt64Type};
use flowseer_decoding::Address;
use flowseer_schemas::{Millis, Second};

use crate::Result;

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

    fn clear(&mut self) {
        self.values.clear();
        self.known.clear();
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
        /// One flow on its way into the columns.
        pub struct Row {
            $(pub $plain: $plain_type,)*
            $(pub $optional: Option<$optional_type>,)*
        }

        /// Clearing keeps the memory, so filling these allocates nothing once they have grown.
        #[derive(Debug, Default)]
        pub struct FlowColumns {
            $(pub $plain: Vec<$plain_type>,)*
            $(pub $optional: Column<$optional_type>,)*
        }

        impl FlowColumns {
            #[inline]
            pub fn push(&mut self, row: &Row) {
                $(self.$plain.push(row.$plain);)*
                $(self.$optional.push(row.$optional);)*
            }

            pub fn clear(&mut self) {
                $(self.$plain.clear();)*
                $(self.$optional.clear();)*
            }
        }
    };
}

// `arrival` is the second that the partition was in when the flow came.
flow_columns! {
    always: exporter: Address, received: Millis, arrival: Second, start: Millis, end: Millis, flows: u32;
    optional: src_addr: Address, dst_addr: Address, src_port: u16, dst_port: u16, protocol: u8,
        bytes: u64, reverse_bytes: u64, packets: u64, sampling_rate: u32, in_if: u32, out_if: u32
}

impl FlowColumns {
    pub fn len(&self) -> usize {
        self.received.len()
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
            ("reverse_bytes", self.reverse_bytes.to_array::<UInt64Type>()),
            ("in_if", self.in_if.to_array::<UInt32Type>()),
            ("out_if", self.out_if.to_array::<UInt32Type>()),
            ("flows", Arc::new(UInt32Array::from(self.flows.clone()))),
            ("packets", self.packets.to_array::<UInt64Type>()),
            ("sampling_rate", self.sampling_rate.to_array::<UInt32Type>()),
        ];
        let columns = stated.into_iter().chain(derived).map(|(name, column)| (name, column, true));
        Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
    }
}
