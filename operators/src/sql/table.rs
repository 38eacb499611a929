//! Normalised flows as the Arrow table that SQL sees.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, FixedSizeBinaryArray, NullBufferBuilder, PrimitiveArray, RecordBatch,
    RecordBatchOptions,
};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Field, Schema, SchemaRef, TimeUnit, TimestampMillisecondType, UInt8Type,
    UInt16Type, UInt32Type, UInt64Type,
};
use flowseer_decoding::{Column, Run};
use flowseer_schemas::{Address, Millis};

use crate::Result;
use crate::normalise::Flows;

fn nulls<T: Copy + Default>(column: &Column<T>, rows: usize) -> Option<NullBuffer> {
    let mut known = NullBufferBuilder::new(rows);
    for nulls in column.nulls() {
        known.append_n_non_nulls(nulls.start - known.len());
        known.append_n_nulls(nulls.len());
    }
    known.append_n_non_nulls(column.values().len() - known.len());
    if known.len() < rows {
        known.append_n_nulls(rows - known.len());
    }
    known.finish()
}

fn numbers<A: ArrowPrimitiveType>(column: &Column<A::Native>, rows: usize) -> ArrayRef {
    let mut values = column.values().to_vec();
    values.resize(rows, A::Native::default());
    Arc::new(PrimitiveArray::<A>::new(values.into(), nulls(column, rows)))
}

fn times(values: &[Millis]) -> ArrayRef {
    Arc::new(
        PrimitiveArray::<TimestampMillisecondType>::from_iter_values(values.iter().map(|time| time.0))
            .with_timezone_utc(),
    )
}

fn flags(values: &[bool]) -> BooleanBuffer {
    BooleanBuffer::collect_bool(values.len(), |row| values[row])
}

fn booleans(values: BooleanBuffer) -> ArrayRef {
    Arc::new(BooleanArray::new(values, None))
}

fn addresses(values: &[Address], nulls: Option<NullBuffer>) -> ArrayRef {
    let octets = Vec::from_iter(values.iter().map(|address| address.octets())).into_flattened();
    Arc::new(FixedSizeBinaryArray::new(16, octets.into(), nulls))
}

/// A value of each run, for each of its rows.
fn per_run<T: Copy + Default>(flows: &Flows<'_>, value: impl Fn(&Run) -> T) -> Vec<T> {
    let mut values = vec![T::default(); flows.columns.len()];
    flows.columns.runs.iter().for_each(|run| values[run.rows.clone()].fill(value(run)));
    values
}

macro_rules! columns {
    ($flows:ident, $stated:ident, $rows:ident => $($name:ident: $type:expr, $array:expr;)*) => {
        /// Every column that SQL can name.
        pub fn schema() -> Schema {
            Schema::new(vec![$(Field::new(stringify!($name), $type, true),)*])
        }

        /// Only the columns in `schema` are built.
        pub fn table($flows: &Flows<'_>, schema: &SchemaRef) -> Result<RecordBatch> {
            let $stated = $flows.columns;
            let $rows = $stated.len();
            let column = |name: &str| match name {
                $(stringify!($name) => Some($array),)*
                _ => None,
            };
            let arrays = schema.fields().iter().filter_map(|field| column(field.name())).collect();
            let options = RecordBatchOptions::new().with_row_count(Some($rows));
            Ok(RecordBatch::try_new_with_options(schema.clone(), arrays, &options)?)
        }
    };
}

pub const ADDRESS: DataType = DataType::FixedSizeBinary(16);

fn time() -> DataType {
    DataType::Timestamp(TimeUnit::Millisecond, Some("+00:00".into()))
}

columns! { flows, stated, rows =>
    flows: DataType::UInt32, numbers::<UInt32Type>(&stated.flows.iter().take(rows).map(|flows| flows.or(Some(1))).collect(), rows);
    incoming: DataType::Boolean, booleans(&flags(flows.dst_is_device) & &!&flags(flows.src_is_device));
    outgoing: DataType::Boolean, booleans(&flags(flows.src_is_device) & &!&flags(flows.dst_is_device));
    src_is_device: DataType::Boolean, booleans(flags(flows.src_is_device));
    dst_is_device: DataType::Boolean, booleans(flags(flows.dst_is_device));
    exporter: ADDRESS, addresses(&per_run(flows, |run| run.exporter), None);
    src_addr: ADDRESS, addresses(stated.src_addr.values(), nulls(&stated.src_addr, rows));
    dst_addr: ADDRESS, addresses(stated.dst_addr.values(), nulls(&stated.dst_addr, rows));
    received: time(), times(&per_run(flows, |run| run.received));
    start: time(), times(flows.start);
    end: time(), times(flows.end);
    src_port: DataType::UInt16, numbers::<UInt16Type>(&stated.src_port, rows);
    dst_port: DataType::UInt16, numbers::<UInt16Type>(&stated.dst_port, rows);
    protocol: DataType::UInt8, numbers::<UInt8Type>(&stated.protocol, rows);
    bytes: DataType::UInt64, numbers::<UInt64Type>(&stated.bytes, rows);
    reverse_bytes: DataType::UInt64, numbers::<UInt64Type>(&stated.reverse_bytes, rows);
    volume: DataType::UInt64, Arc::new(PrimitiveArray::<UInt64Type>::from(flows.volume.to_vec())) as ArrayRef;
    packets: DataType::UInt64, numbers::<UInt64Type>(&stated.packets, rows);
    sampling_rate: DataType::UInt32, numbers::<UInt32Type>(&stated.sampling_rate, rows);
    in_if: DataType::UInt32, numbers::<UInt32Type>(&stated.in_if, rows);
    out_if: DataType::UInt32, numbers::<UInt32Type>(&stated.out_if, rows);
}
