//! Counts the records of each stream per second. A stream is a SQL predicate, run by DataFusion.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::{DataType, Int64Type, SchemaRef, UInt64Type};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{ScalarValue, exec_err, plan_err};
use datafusion::error::DataFusionError;
use datafusion::functions_aggregate::sum::sum;
use datafusion::logical_expr::{ColumnarValue, Expr, ScalarUDF, Volatility, col, create_udf};
use flowseer_decoding::Address;
use flowseer_schemas::Second;
use ipnet::IpNet;

use super::Gathered;
use super::columns::Columns;
use super::intake::Row;
use crate::device::Networks;
use crate::partial::StreamCounts;
use crate::query::Query;
use crate::settings::{RateClock, RateSettings, seconds};
use crate::tally::Counter;
use crate::{Error, Result};

pub struct StreamCounter {
    streams: Vec<(Arc<str>, Query)>,
    /// The columns that the queries read.
    named: BTreeSet<String>,
    clock: RateClock,
    grace_seconds: i64,
}

impl StreamCounter {
    pub fn new(settings: &RateSettings) -> Result<Self> {
        let plan_all = |mut columns: Columns, named: &mut BTreeSet<String>| -> Result<Vec<_>> {
            let schema = columns.take()?.schema();
            let plan = |(name, predicate): (&String, &String)| match plan(predicate, schema.clone(), named) {
                Ok(query) => Ok((name.as_str().into(), query)),
                Err(error) => {
                    Err(Error::setting(format!("rates.streams.{name}"), error.find_root().strip_backtrace()))
                }
            };
            settings.streams.iter().map(plan).collect()
        };
        // Planning over all columns shows which are needed.
        let mut named = BTreeSet::from(["flows".to_owned()]);
        plan_all(Columns::new(|_| true), &mut named)?;
        let streams = plan_all(Columns::new(|name| named.contains(name)), &mut named)?;
        Ok(Self { streams, named, clock: settings.count_by, grace_seconds: seconds(settings.grace) })
    }

    pub(super) fn columns(&self) -> Columns {
        Columns::new(|name| self.named.contains(name))
    }

    #[inline(always)]
    pub(super) fn add(&self, row: &Row, columns: &mut Columns) {
        let second = if self.clock == RateClock::Start { row.start } else { row.received }.second();
        columns.push(row, (second >= row.arrival - self.grace_seconds).then_some(second));
    }

    pub(super) fn count(&mut self, columns: &mut Columns, gathered: &mut Gathered) -> Result<()> {
        let table = columns.take()?;
        gathered.tally.add(Counter::LateRecords, table["second"].null_count() as u64);
        for (stream, query) in &mut self.streams {
            let mut counts = Vec::new();
            gathered.tally.add(Counter::PredicateFailures, count_into(query, table.clone(), &mut counts));
            gathered.counts.push(StreamCounts { stream: stream.clone(), counts });
        }
        Ok(())
    }
}

fn plan(predicate: &str, schema: SchemaRef, named: &mut BTreeSet<String>) -> Result<Query, DataFusionError> {
    Query::new("flows", schema, async |context| {
        context.register_udf(in_network());
        let flows = context.table("flows").await?;
        let predicate = flows.parse_sql_expr(predicate)?;
        predicate.exists(refuse_unsound_call)?;
        named.extend(predicate.column_refs().into_iter().map(|column| column.name.clone()));
        flows.filter(predicate)?.aggregate(vec![col("second")], vec![sum(col("flows"))])
    })
}

fn refuse_unsound_call(expression: &Expr) -> Result<bool, DataFusionError> {
    let Expr::ScalarFunction(call) = expression else { return Ok(false) };
    if call.func.signature().volatility != Volatility::Immutable {
        return plan_err!("{}() would make a replay differ from the live run", call.name());
    }
    if call.name() == "in_network" {
        let [_, Expr::Literal(network, _)] = &call.args[..] else {
            return plan_err!("in_network takes an address column and a quoted network");
        };
        parse_network(network)?;
    }
    Ok(false)
}

/// Returns how many rows the predicate fails on, as by dividing by zero. Halving the batch finds
/// them, so that they are the same rows however the input was batched.
fn count_into(query: &mut Query, table: RecordBatch, counts: &mut Vec<(Second, u64)>) -> u64 {
    let rows = table.num_rows();
    match query.run(vec![table.clone()]) {
        Ok(results) => {
            for result in results {
                let (seconds, flows) = (
                    result.column(0).as_primitive::<Int64Type>(),
                    result.column(1).as_primitive::<UInt64Type>(),
                );
                let rows = std::iter::zip(seconds, flows.values());
                counts.extend(rows.filter_map(|(second, &flows)| Some((Second(second?), flows))));
            }
            0
        }
        Err(_) if rows <= 1 => rows as u64,
        Err(_) => {
            count_into(query, table.slice(0, rows / 2), counts)
                + count_into(query, table.slice(rows / 2, rows - rows / 2), counts)
        }
    }
}

fn parse_network(value: &ScalarValue) -> Result<Networks, DataFusionError> {
    match value.try_as_str().flatten().map(str::parse::<IpNet>) {
        Some(Ok(network)) => Ok(Networks::new(&[network])),
        _ => plan_err!("'{value}' is not a network such as '10.1.0.0/16'"),
    }
}

/// `in_network(src_addr, '10.1.0.0/16')`, since addresses are stored as bytes.
fn in_network() -> ScalarUDF {
    let test = |arguments: &[ColumnarValue]| {
        let [ColumnarValue::Array(addresses), ColumnarValue::Scalar(network)] = arguments else {
            return exec_err!("in_network takes an address column and a quoted network");
        };
        let network = parse_network(network)?;
        let inside =
            |bytes: &[u8]| Address::from_slice(bytes).is_some_and(|address| network.contains(address));
        Ok(ColumnarValue::Array(Arc::new(BooleanArray::from_unary(addresses.as_fixed_size_binary(), inside))))
    };
    let arguments = vec![DataType::FixedSizeBinary(16), DataType::Utf8];
    create_udf("in_network", arguments, DataType::Boolean, Volatility::Immutable, Arc::new(test))
}
