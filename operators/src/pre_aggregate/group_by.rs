//! Has DataFusion sum credits by account.
//!
//! Each shard has a query of its own, and gets its credits in long stretches. So the table of groups that is at work
//! fits the processor's cache, which one for all devices does not.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array, UInt64Array};
use arrow::datatypes::{UInt32Type, UInt64Type};
use flowseer_schemas::SHARDS;

use crate::Result;
use crate::query::Query;

const SUM: &str = "SELECT account, sum(bytes), min(hash) FROM credits GROUP BY account";
const STRETCH_ROWS: usize = 48 << 10;
const BATCH_ROWS: usize = 4_096;

#[derive(Clone, Copy)]
pub struct Credit {
    pub account: u64,
    pub bytes: u64,
    pub hash: u32,
}

fn table(credits: &[Credit]) -> Result<RecordBatch> {
    let columns: [(_, ArrayRef); 3] = [
        ("account", Arc::new(UInt64Array::from_iter_values(credits.iter().map(|credit| credit.account)))),
        ("bytes", Arc::new(UInt64Array::from_iter_values(credits.iter().map(|credit| credit.bytes)))),
        ("hash", Arc::new(UInt32Array::from_iter_values(credits.iter().map(|credit| credit.hash)))),
    ];
    Ok(RecordBatch::try_from_iter(columns)?)
}

pub struct GroupBy {
    queries: Vec<Query>,
    waiting: [Vec<Credit>; SHARDS],
}

impl GroupBy {
    pub fn new() -> Result<Self> {
        let query = |_| Ok(Query::new("credits", table(&[])?.schema(), SUM)?);
        Ok(Self { queries: (0..SHARDS).map(query).collect::<Result<_>>()?, waiting: Default::default() })
    }

    #[inline(always)]
    pub fn add(&mut self, shard: usize, credit: Credit) {
        self.waiting[shard % SHARDS].push(credit);
    }

    /// Sums the credits of the shards that have enough of them.
    pub fn run(&mut self) -> Result<()> {
        self.run_from(STRETCH_ROWS)
    }

    fn run_from(&mut self, least: usize) -> Result<()> {
        for (query, waiting) in
            self.queries.iter_mut().zip(&mut self.waiting).filter(|(_, waiting)| waiting.len() >= least)
        {
            waiting
                .chunks(BATCH_ROWS)
                .try_for_each(|credits| Result::<()>::Ok(query.push(table(credits)?)?))?;
            waiting.clear();
        }
        Ok(())
    }

    /// The memory that the tables of groups take.
    pub fn bytes(&self) -> usize {
        self.queries.iter().map(Query::bytes).sum()
    }

    /// Each shard's sums, with the lowest hash of each. The next credits start anew.
    pub fn finish(&mut self) -> Result<impl Iterator<Item = (usize, Credit)> + use<>> {
        self.run_from(1)?;
        let results: Vec<_> = self.queries.iter_mut().map(Query::finish).collect::<Result<_, _>>()?;
        let batches = results
            .into_iter()
            .enumerate()
            .flat_map(|(shard, batches)| batches.into_iter().map(move |batch| (shard, batch)));
        Ok(batches.flat_map(|(shard, batch)| {
            let [accounts, bytes] =
                [0, 1].map(|column| batch.column(column).as_primitive::<UInt64Type>().values().clone());
            let hashes = batch.column(2).as_primitive::<UInt32Type>().values().clone();
            (0..batch.num_rows()).map(move |row| {
                (shard, Credit { account: accounts[row], bytes: bytes[row], hash: hashes[row] })
            })
        }))
    }
}
