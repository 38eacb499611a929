//! The columns that a stream's predicate can name. Only those that one does name are filled.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, FixedSizeBinaryArray, NullBufferBuilder, PrimitiveArray, RecordBatch,
};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::{
    ArrowPrimitiveType, Int64Type, TimestampMillisecondType, UInt8Type, UInt16Type, UInt32Type, UInt64Type,
};
use flowseer_decoding::Address;
use flowseer_schemas::Second;

use super::intake::Row;
use crate::Result;

/// Unlike Arrow's builders, it spends nothing on a value that is known.
#[derive(Default)]
struct Column<T> {
    values: Vec<T>,
    unknown: Vec<usize>,
}

impl<T: Default> Column<T> {
    #[inline(always)]
    fn push(&mut self, value: Option<T>) {
        if value.is_none() {
            self.unknown.push(self.values.len());
        }
        self.values.push(value.unwrap_or_default());
    }

    fn take(&mut self) -> (Vec<T>, Option<NullBuffer>) {
        let mut known = NullBufferBuilder::new_with_len(self.values.len());
        self.unknown.drain(..).for_each(|row| known.set_bit(row, false));
        let room = Vec::with_capacity(self.values.len());
        (std::mem::replace(&mut self.values, room), known.finish())
    }
}

type Values<T> = (Vec<T>, Option<NullBuffer>);

fn numbers<A: ArrowPrimitiveType>((values, known): Values<A::Native>) -> ArrayRef {
    Arc::new(PrimitiveArray::<A>::new(values.into(), known))
}

fn times((values, known): Values<i64>) -> ArrayRef {
    Arc::new(PrimitiveArray::<TimestampMillisecondType>::new(values.into(), known).with_timezone_utc())
}

fn flags((values, known): Values<bool>) -> ArrayRef {
    Arc::new(BooleanArray::new(BooleanBuffer::collect_bool(values.len(), |row| values[row]), known))
}

fn addresses((values, known): Values<Address>) -> ArrayRef {
    let octets = Vec::from_iter(values.into_iter().map(Address::octets)).into_flattened();
    Arc::new(FixedSizeBinaryArray::new(16, octets.into(), known))
}

macro_rules! columns {
    ($row:ident => $($name:ident: $type:ty, $array:expr, $value:expr;)*) => {
        pub struct Columns {
            /// Null for a record that is too late for its second.
            second: Column<i64>,
            $($name: Option<Column<$type>>,)*
        }

        impl Columns {
            pub fn new(is_named: impl Fn(&str) -> bool) -> Self {
                Self { second: Column::default(), $($name: is_named(stringify!($name)).then(Column::default),)* }
            }

            #[inline(always)]
            pub fn push(&mut self, $row: &Row, second: Option<Second>) {
                self.second.push(second.map(|second| second.0));
                $(if let Some(column) = &mut self.$name {
                    column.push($value);
                })*
            }

            pub fn take(&mut self) -> Result<RecordBatch> {
                let columns = [
                    Some(("second", numbers::<Int64Type>(self.second.take()), true)),
                    $(self.$name.as_mut().map(|column| (stringify!($name), $array(column.take()), true)),)*
                ];
                Ok(RecordBatch::try_from_iter_with_nullable(columns.into_iter().flatten())?)
            }
        }
    };
}

columns! { row =>
    flows: u32, numbers::<UInt32Type>, Some(row.flows);
    incoming: bool, flags, Some(row.dst_is_device & !row.src_is_device);
    outgoing: bool, flags, Some(row.src_is_device & !row.dst_is_device);
    src_is_device: bool, flags, Some(row.src_is_device);
    dst_is_device: bool, flags, Some(row.dst_is_device);
    exporter: Address, addresses, Some(row.exporter);
    src_addr: Address, addresses, row.src_addr;
    dst_addr: Address, addresses, row.dst_addr;
    received: i64, times, Some(row.received.0);
    start: i64, times, Some(row.start.0);
    end: i64, times, Some(row.end.0);
    src_port: u16, numbers::<UInt16Type>, row.src_port;
    dst_port: u16, numbers::<UInt16Type>, row.dst_port;
    protocol: u8, numbers::<UInt8Type>, row.protocol;
    bytes: u64, numbers::<UInt64Type>, row.bytes;
    reverse_bytes: u64, numbers::<UInt64Type>, row.reverse_bytes;
    packets: u64, numbers::<UInt64Type>, row.packets;
    sampling_rate: u32, numbers::<UInt32Type>, row.sampling_rate;
    in_if: u32, numbers::<UInt32Type>, row.in_if;
    out_if: u32, numbers::<UInt32Type>, row.out_if;
}

impl Columns {
    pub fn len(&self) -> usize {
        self.second.values.len()
    }
}
