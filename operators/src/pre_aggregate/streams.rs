//! Counts and samples the records of each stream per second. A stream is a SQL predicate, run by DataFusion.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::prep_null_mask_filter;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use arrow::util::bit_iterator::BitIndexIterator;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, plan_err};
use datafusion::error::DataFusionError;
use datafusion::logical_expr::{Expr, Volatility};
use datafusion::optimizer::simplify_expressions::{ExprSimplifier, SimplifyContext};
use datafusion::physical_plan::PhysicalExpr;
use datafusion::prelude::SessionContext;
use flowseer_decoding::{Run, Sampling};
use flowseer_schemas::Second;
use flowseer_schemas::hash::mix;
use flowseer_state::sums::{CountDetails, SecondSample, StreamCounts};

use crate::causes::{SECOND_SAMPLE_SIZE, keep_lowest};
use crate::normalise::Flows;
use crate::settings::{RateClock, RateSettings, seconds};
use crate::sql::{ADDRESS, in_network, parse_network, table};
use crate::tally::{Counter, Tally};
use crate::{Error, Result};

struct Stream {
    name: Arc<str>,
    predicate: Arc<dyn PhysicalExpr>,
    seconds: BTreeMap<Second, Counted>,
}

/// One second of one stream.
struct Counted {
    flows: u64,
    sample: SecondSample,
    /// No flow with a higher hash can be in the sample.
    ceiling: u32,
}

impl Counted {
    #[inline]
    fn sample(&mut self, flows: &Flows<'_>, run: &Run, row: usize) {
        // The times and the bytes are in it, so that the records of one flow are drawn one by one.
        let record = (run.received.0 as u64).rotate_left(40)
            ^ (flows.end[row].0 as u64).rotate_left(20)
            ^ flows.volume[row];
        let hash = mix(flows.hash[row] ^ record) as u32;
        if hash <= self.ceiling && flows.columns.flows.get(row) != Some(0) {
            self.sample.push((hash, flows.identity(run, row)));
            if self.sample.len() == 2 * SECOND_SAMPLE_SIZE {
                keep_lowest(&mut self.sample);
                self.ceiling = self.sample[SECOND_SAMPLE_SIZE - 1].0;
            }
        }
    }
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
        context.register_udf(in_network(ADDRESS));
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
            streams.push(Stream { name: name.as_str().into(), predicate, seconds: BTreeMap::new() });
        }
        Ok(Self { streams, schema, clock: settings.count_by, grace_seconds: seconds(settings.grace) })
    }

    pub fn add(&mut self, flows: &Flows<'_>, tally: &mut Tally) -> Result<()> {
        let stretches = self.stretches(flows, tally);
        let table = table::table(flows, &self.schema)?;
        let weights = &flows.columns.flows;
        for Stream { predicate, seconds, .. } in &mut self.streams {
            let matches = evaluate(predicate, &table, tally);
            for of_second in stretches.chunk_by(|a, b| a.0 == b.0) {
                let fresh = || Counted { flows: 0, sample: Vec::new(), ceiling: u32::MAX };
                let counted = seconds.entry(of_second[0].0).or_insert_with(fresh);
                for (_, run, rows) in of_second {
                    for row in
                        BitIndexIterator::new(matches.values(), matches.offset() + rows.start, rows.len())
                    {
                        let row = rows.start + row;
                        counted.flows +=
                            if weights.is_empty() { 1 } else { weights.get(row).unwrap_or(1).into() };
                        counted.sample(flows, run, row);
                    }
                }
            }
        }
        Ok(())
    }

    /// Stretches of a run's rows that count in the same second. Those that are too late for it are left out.
    fn stretches<'a>(&self, flows: &Flows<'a>, tally: &mut Tally) -> Vec<(Second, &'a Run, Range<usize>)> {
        let mut stretches = Vec::with_capacity(flows.columns.runs.len());
        for (run, arrival) in flows.columns.runs.iter().zip(flows.arrivals) {
            let mut place = |second: Second, rows: Range<usize>| {
                if second < arrival.second - self.grace_seconds {
                    let records =
                        rows.filter(|&row| flows.columns.sampling.get(row) != Some(Sampling::Correction));
                    tally.add(Counter::LateRecords, records.count() as u64)
                } else if !arrival.is_counted {
                    stretches.push((second, run, rows));
                }
            };
            match self.clock {
                RateClock::Received => place(run.received.second(), run.rows.clone()),
                RateClock::Start => {
                    run.rows.clone().for_each(|row| place(flows.start[row].second(), row..row + 1))
                }
            }
        }
        stretches
    }

    pub fn take(&mut self) -> (Vec<StreamCounts>, CountDetails) {
        let mut all = Vec::new();
        let mut details = CountDetails::default();
        for Stream { name, seconds, .. } in &mut self.streams {
            let mut counts = Vec::new();
            for (second, mut counted) in
                std::mem::take(seconds).into_iter().filter(|(_, counted)| counted.flows > 0)
            {
                counts.push((second, counted.flows));
                keep_lowest(&mut counted.sample);
                details.samples.push((name.clone(), second, counted.sample));
            }
            all.extend((!counts.is_empty()).then(|| StreamCounts { stream: name.clone(), counts }));
            details.counted.push(name.clone());
        }
        (all, details)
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
