//! A DataFusion query that is planned once and then run on batch after batch.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Poll;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::physical_plan::{ExecutionPlan, common::collect};
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::{FutureExt, StreamExt};
use tokio::runtime::{Builder, Runtime};

#[derive(Debug, Default)]
struct Pipe {
    next: Option<RecordBatch>,
    is_closed: bool,
}

/// The table that a query reads: one batch at a time, as they are pushed.
#[derive(Clone, Debug)]
struct Input {
    schema: SchemaRef,
    pipe: Arc<Mutex<Pipe>>,
}

impl Input {
    fn pipe(&self) -> MutexGuard<'_, Pipe> {
        self.pipe.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl PartitionStream for Input {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let input = self.clone();
        // Nothing has to wake the query, since whoever pushes a batch also polls it.
        let batches = futures::stream::poll_fn(move |_| {
            let mut pipe = input.pipe();
            match pipe.next.take() {
                None if !pipe.is_closed => Poll::Pending,
                next => Poll::Ready(next.map(Ok)),
            }
        });
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches))
    }
}

/// It works on each batch as that is pushed, while the batch is still in the processor's cache.
pub struct Query {
    input: Input,
    plan: Arc<dyn ExecutionPlan>,
    task: Arc<TaskContext>,
    runtime: Runtime,
    running: Option<SendableRecordBatchStream>,
    results: Vec<RecordBatch>,
}

impl Query {
    /// Plans `sql` over one table.
    pub fn new(table: &str, schema: SchemaRef, sql: &str) -> Result<Self> {
        // One partition gives single-pass aggregates, and leaves the choice of threads to the caller.
        let config = SessionConfig::new().with_target_partitions(1).with_batch_size(1 << 16);
        let context = SessionContext::new_with_config(config);
        let input = Input { schema: schema.clone(), pipe: Arc::default() };
        context.register_table(
            table,
            Arc::new(StreamingTable::try_new(schema, vec![Arc::new(input.clone())])?),
        )?;
        let runtime = Builder::new_current_thread().build()?;
        let plan = runtime.block_on(async { context.sql(sql).await?.create_physical_plan().await })?;
        Ok(Self { input, plan, task: context.task_ctx(), runtime, running: None, results: Vec::new() })
    }

    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let _context = self.runtime.enter();
        let running = match &mut self.running {
            Some(running) => running,
            // A fresh copy also has fresh metrics, which would otherwise pile up.
            None => self.running.insert(reset_plan_states(self.plan.clone())?.execute(0, self.task.clone())?),
        };
        *self.input.pipe() = Pipe { next: Some(batch), is_closed: false };
        while self.input.pipe().next.is_some() {
            self.results.extend(running.next().now_or_never().flatten().transpose()?);
        }
        Ok(())
    }

    /// The memory that the running query has taken.
    pub fn bytes(&self) -> usize {
        self.task.memory_pool().reserved()
    }

    /// The result for all that has been pushed since the last call.
    pub fn finish(&mut self) -> Result<Vec<RecordBatch>> {
        if let Some(running) = self.running.take() {
            self.input.pipe().is_closed = true;
            self.results.extend(self.runtime.block_on(collect(running))?);
        }
        Ok(std::mem::take(&mut self.results))
    }
}
