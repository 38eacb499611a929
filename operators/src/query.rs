//! A DataFusion query that is planned once and then run on batch after batch.

use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion::prelude::{DataFrame, SessionConfig, SessionContext};
use tokio::runtime::{Builder, Runtime};

/// The table that a query reads: whatever batches were last put in.
#[derive(Debug)]
struct Input {
    schema: SchemaRef,
    batches: Mutex<Vec<RecordBatch>>,
}

impl PartitionStream for Input {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches = std::mem::take(&mut *self.batches.lock().unwrap_or_else(PoisonError::into_inner));
        Box::pin(RecordBatchStreamAdapter::new(
            self.schema.clone(),
            futures::stream::iter(batches.into_iter().map(Ok)),
        ))
    }
}

pub struct Query {
    input: Arc<Input>,
    plan: Arc<dyn ExecutionPlan>,
    task: Arc<TaskContext>,
    runtime: Runtime,
}

impl Query {
    /// Plans `sql` over one table.
    pub fn sql(table: &str, schema: SchemaRef, sql: &str) -> Result<Self> {
        Self::new(table, schema, async |context| context.sql(sql).await)
    }

    pub fn new(
        table: &str,
        schema: SchemaRef,
        build: impl AsyncFnOnce(&SessionContext) -> Result<DataFrame>,
    ) -> Result<Self> {
        // One partition gives single-pass aggregates, and leaves the choice of threads to the driver.
        let config = SessionConfig::new().with_target_partitions(1).with_batch_size(1 << 16);
        let context = SessionContext::new_with_config(config);
        let input = Arc::new(Input { schema: schema.clone(), batches: Mutex::default() });
        context.register_table(table, Arc::new(StreamingTable::try_new(schema, vec![input.clone()])?))?;
        let runtime = Builder::new_current_thread().build()?;
        let plan = runtime.block_on(async { build(&context).await?.create_physical_plan().await })?;
        Ok(Self { input, plan, task: context.task_ctx(), runtime })
    }

    pub fn run(&mut self, batches: Vec<RecordBatch>) -> Result<Vec<RecordBatch>> {
        *self.input.batches.lock().unwrap_or_else(PoisonError::into_inner) = batches;
        // A fresh copy also has fresh metrics, which would otherwise pile up.
        let plan = reset_plan_states(self.plan.clone())?;
        self.runtime.block_on(collect(plan, self.task.clone()))
    }
}
