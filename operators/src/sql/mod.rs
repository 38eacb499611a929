//! Flows as SQL sees them, in a stream's predicate and in `flowseer query`.

pub(crate) mod table;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{ScalarValue, exec_err, plan_err};
use datafusion::error::DataFusionError;
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};
use flowseer_schemas::Address;

pub use self::table::{ADDRESS, schema};
use crate::Result;
use crate::networks::Networks;

pub(crate) fn parse_network(value: &ScalarValue) -> Result<Networks, DataFusionError> {
    match value.try_as_str().flatten().and_then(crate::names::parse_network) {
        Some(network) => Ok(Networks::new(&[network])),
        _ => plan_err!("'{value}' is not a network such as '10.1.0.0/16'"),
    }
}

/// `in_network(src_addr, '10.1.0.0/16')`, for addresses of this type: [`ADDRESS`] or text.
pub fn in_network(address: DataType) -> ScalarUDF {
    let test = |arguments: &[ColumnarValue]| {
        let [ColumnarValue::Array(addresses), ColumnarValue::Scalar(network)] = arguments else {
            return exec_err!("in_network takes an address column and a quoted network");
        };
        let network = parse_network(network)?;
        let inside = |address: Option<Address>| address.is_some_and(|address| network.contains(address));
        let of_text = |text: &str| inside(text.parse::<std::net::IpAddr>().ok().map(Address::from));
        Ok(ColumnarValue::Array(Arc::new(match addresses.as_string_opt::<i32>() {
            Some(texts) => BooleanArray::from_unary(texts, of_text),
            None => BooleanArray::from_unary(addresses.as_fixed_size_binary(), |bytes| {
                inside(Address::from_slice(bytes))
            }),
        })))
    };
    create_udf(
        "in_network",
        vec![address, DataType::Utf8],
        DataType::Boolean,
        Volatility::Immutable,
        Arc::new(test),
    )
}

/// The same columns with addresses as text, which is what people type and read.
pub fn readable_schema(schema: &Schema) -> SchemaRef {
    let readable = |field: &Arc<Field>| match field.data_type() {
        kind if *kind == ADDRESS => Arc::new(Field::new(field.name(), DataType::Utf8, true)),
        _ => field.clone(),
    };
    Arc::new(Schema::new(Vec::from_iter(schema.fields().iter().map(readable))))
}

/// The table under its [`readable_schema`].
pub fn readable(table: &RecordBatch) -> Result<RecordBatch> {
    let readable = |column: &ArrayRef| -> ArrayRef {
        let Some(addresses) = column.as_fixed_size_binary_opt() else { return column.clone() };
        let text = |bytes: Option<&[u8]>| Some(Address::from_slice(bytes?)?.to_string());
        Arc::new(StringArray::from_iter(addresses.iter().map(text)))
    };
    let options = RecordBatchOptions::new().with_row_count(Some(table.num_rows()));
    let columns = table.columns().iter().map(readable).collect();
    Ok(RecordBatch::try_new_with_options(readable_schema(table.schema_ref()), columns, &options)?)
}
