//! Counts the records of each stream per second. A stream is a SQL predicate, run by DataFusion.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::prep_null_mask_filter;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, ScalarValue, exec_err, plan_err};
use datafusion::error::DataFusionError;
use datafusion::logical_expr::{ColumnarValue, Expr, ScalarUDF, Volatility, create_udf};
use datafusion::optimizer::simplify_expressions::{ExprSimplifier, SimplifyContext};
use datafusion::physical_plan::PhysicalExpr;
use datafusion::prelude::SessionContext;
use flowseer_decoding::Sampling;
use flowseer_schemas::{Address, Second};
use flowseer_state::sums::StreamCounts;
use ipnet::IpNet;

use super::table;
use crate::networks::Networks;
use crate::normalise::Flows;
use crate::settings::{RateClock, RateSettings, seconds};
use crate::tally::{Counter, Tally};
use crate::{Error, Result};

struct Stream {
    name: Arc<str>,
    predicate: Arc<dyn PhysicalExpr>,
    counts: BTreeMap<Second, u64>,
}

pub struct StreamCounter {
    streams: Vec<Stream>,
    /// The columns that the predicates read.
    schema: SchemaRef,
    clock: RateClock,
    grace_seconds: i64,
}

impl StreamCounter {
    pub fn new(settings: &RateSettings) -> Result<Self> {
        let context = SessionContext::new();
        context.register_udf(in_network());
        let refused = |name: &str, error: DataFusionError| {
            Error::setting(format!("rates.streams.{name}"), error.find_root().strip_backtrace())
        };
        let all_columns = table::schema();
        let mut parsed = Vec::new();
        for (name, sql) in &settings.streams {
            parsed.push((name, parse(&context, sql, &all_columns).map_err(|error| refused(name, error))?));
        }
        let named = BTreeSet::from_iter(
            parsed.iter().flat_map(|(_, predicate)| predicate.column_refs()).map(|column| &column.name),
        );
        let fields = all_columns.fields().iter().filter(|field| named.contains(field.name()));
        let schema = Arc::new(Schema::new(Vec::from_iter(fields.cloned())));
        let mut streams = Vec::new();
        for (name, predicate) in parsed {
            let predicate = compile(&context, predicate, &schema).map_err(|error| refused(name, error))?;
            streams.push(Stream { name: name.as_str().into(), predicate, counts: BTreeMap::new() });
        }
        Ok(Self { streams, schema, clock: settings.count_by, grace_seconds: seconds(settings.grace) })
    }

    pub fn add(&mut self, flows: &Flows<'_>, tally: &mut Tally) -> Result<()> {
        let seconds = self.seconds(flows, tally);
        let table = table::table(flows, &self.schema)?;
        let weights = &flows.columns.flows;
        for Stream { predicate, counts, .. } in &mut self.streams {
            let matches = evaluate(predicate, &table, tally);
            for (second, rows) in &seconds {
                let matches = matches.slice(rows.start, rows.len());
                *counts.entry(*second).or_default() += if weights.is_empty() {
                    matches.count_set_bits() as u64
                } else {
                    matches
                        .set_indices()
                        .map(|row| u64::from(weights.get(rows.start + row).unwrap_or(1)))
                        .sum()
                };
            }
        }
        Ok(())
    }

    /// Stretches of rows that count in the same second. Those that are too late for it are left out.
    fn seconds(&self, flows: &Flows<'_>, tally: &mut Tally) -> Vec<(Second, Range<usize>)> {
        let mut seconds: Vec<(Second, Range<usize>)> = Vec::new();
        for (run, arrival) in flows.columns.runs.iter().zip(flows.arrivals) {
            let mut place = |second: Second, rows: Range<usize>| match seconds.last_mut() {
                _ if second < arrival.second - self.grace_seconds => {
                    let records =
                        rows.filter(|&row| flows.columns.sampling.get(row) != Some(Sampling::Correction));
                    tally.add(Counter::LateRecords, records.count() as u64)
                }
                _ if arrival.is_counted => {}
                Some((last, last_rows)) if *last == second && last_rows.end == rows.start => {
                    last_rows.end = rows.end
                }
                _ => seconds.push((second, rows)),
            };
            match self.clock {
                RateClock::Received => place(run.received.second(), run.rows.clone()),
                RateClock::Start => {
                    run.rows.clone().for_each(|row| place(flows.start[row].second(), row..row + 1))
                }
            }
        }
        seconds
    }

    pub fn take(&mut self) -> Vec<StreamCounts> {
        let take = |stream: &mut Stream| {
            let counts = std::mem::take(&mut stream.counts).into_iter().filter(|&(_, flows)| flows > 0);
            StreamCounts { stream: stream.name.clone(), counts: counts.collect() }
        };
        self.streams.iter_mut().map(take).filter(|stream| !stream.counts.is_empty()).collect()
    }
}

fn parse(context: &SessionContext, sql: &str, schema: &Schema) -> Result<Expr, DataFusionError> {
    let predicate = context.parse_sql_expr(sql, &DFSchema::try_from_qualified_schema("flows", schema)?)?;
    predicate.exists(refuse_unsound_call)?;
    Ok(predicate)
}

fn compile(
    context: &SessionContext,
    predicate: Expr,
    schema: &SchemaRef,
) -> Result<Arc<dyn PhysicalExpr>, DataFusionError> {
    let columns = Arc::new(DFSchema::try_from_qualified_schema("flows", schema)?);
    // Simplifying compares a port as the 16 bits that it is, and not cast to the literal's type.
    let simplifier = ExprSimplifier::new(SimplifyContext::builder().with_schema(columns.clone()).build());
    let predicate = simplifier.simplify(simplifier.coerce(predicate, &columns)?)?;
    let predicate = context.create_physical_expr(predicate, &columns)?;
    match predicate.data_type(schema)? {
        DataType::Boolean => Ok(predicate),
        other => plan_err!("a stream's predicate has to be true or false, and this one is {other}"),
    }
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

/// The rows for which the predicate is true. It may fail on some, as by dividing by zero. Halving the batch finds
/// those, so that they are the same rows however the input was batched.
fn evaluate(predicate: &Arc<dyn PhysicalExpr>, table: &RecordBatch, tally: &mut Tally) -> BooleanBuffer {
    let rows = table.num_rows();
    match predicate.evaluate(table).and_then(|value| value.into_array(rows)) {
        Ok(array) if array.null_count() == 0 => array.as_boolean().values().clone(),
        Ok(array) => prep_null_mask_filter(array.as_boolean()).values().clone(),
        Err(_) if rows <= 1 => {
            tally.add(Counter::PredicateFailures, rows as u64);
            BooleanBuffer::new_unset(rows)
        }
        Err(_) => {
            let halves = [table.slice(0, rows / 2), table.slice(rows / 2, rows - rows / 2)];
            let [first, second] = halves.map(|half| evaluate(predicate, &half, tally));
            first.iter().chain(&second).collect()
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
