//! The table `flows`. Each scan of it decodes and normalises the input anew, on a thread, and builds only the columns
//! that the query reads.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, ensure};
use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{SchemaRef, TimestampMillisecondType};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::TableType;
use datafusion::error::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use flowseer_operators::aggregate::{Aggregator, Stages};
use flowseer_operators::settings::Settings;
use flowseer_operators::sql::{readable, readable_schema, schema};
use flowseer_operators::tally::Counter;
use flowseer_schemas::{Hour, Millis, Second};
use rdkafka::Message;
use tracing::warn;

use crate::config::Config;
use crate::files::recording::{Fed, Recording};
use crate::files::{Complaints, Inputs, Rejected};
use crate::flows_topic::source::Source;

/// Exporters repeat their templates and sampling rates every half hour or sooner, as a rule.
const LEAD_IN_SECONDS: i64 = Hour::SECONDS;
/// Data that came before its template is given up after a shorter time.
const LEAD_OUT_SECONDS: i64 = 60;

pub enum Origin {
    Files(Inputs),
    /// With the receive times that are wanted.
    Topic(String, Range<Second>),
}

#[derive(Clone)]
pub struct Flows {
    input: Arc<(Config, Origin)>,
    /// Of [`schema`], the places of the columns that are read.
    columns: Vec<usize>,
    schema: SchemaRef,
}

impl fmt::Debug for Flows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("flows")
    }
}

/// Takes a batch, and returns whether the query wants more.
type Sink<'a> = &'a mut dyn FnMut(RecordBatch) -> bool;

impl Flows {
    pub fn new(config: Config, origin: Origin) -> Self {
        let schema = readable_schema(&schema());
        Self { input: Arc::new((config, origin)), columns: (0..schema.fields().len()).collect(), schema }
    }

    /// It keeps the receive time as a further, last column.
    fn aggregator(&self, settings: &Settings) -> Result<Aggregator> {
        let all = schema();
        let mut aggregator = Aggregator::new(settings, Stages::NONE)?;
        aggregator
            .keep_tables(all.project(&[&self.columns[..], &[all.index_of("received")?]].concat())?.into());
        Ok(aggregator)
    }

    /// Hands on the flows so far that were received in `time`. Returns whether the query wants more.
    fn hand_on(&self, aggregator: &mut Aggregator, time: &Range<Second>, sink: Sink<'_>) -> Result<bool> {
        for mut table in aggregator.take_tables() {
            let received = table.remove_column(self.columns.len());
            let is_wanted = |millis| time.contains(&Millis(millis).second());
            let wanted =
                BooleanArray::from_unary(received.as_primitive::<TimestampMillisecondType>(), is_wanted);
            if !sink(readable(&filter_record_batch(&table, &wanted)?)?) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn read(&self, sink: Sink<'_>) -> Result<()> {
        let (config, origin) = &*self.input;
        let mut complaints = Complaints::default();
        match origin {
            Origin::Files(inputs) => self.read_files(inputs, &config.settings(), &mut complaints, sink)?,
            Origin::Topic(topic, time) => {
                self.read_topic(Source::open(config, topic)?, time, &mut complaints, sink)?
            }
        }
        if complaints.0 > 0 {
            warn!(
                "{} messages, data sets or rows could not be read, and are not in the result",
                complaints.0
            );
        }
        Ok(())
    }

    fn read_files(
        &self,
        inputs: &Inputs,
        settings: &Settings,
        complaints: &mut Complaints,
        sink: Sink<'_>,
    ) -> Result<()> {
        let mut aggregator = self.aggregator(settings)?;
        let mut recording = Recording::open(inputs, settings.flows.calendar()?, &mut complaints.listener())?;
        while let Some(fed) = recording.feed(&mut aggregator)? {
            if let Fed::Rejected(rejected) = fed {
                complaints.add(&rejected);
            }
            if !self.hand_on(&mut aggregator, &Second::ALL, sink)? {
                return Ok(());
            }
        }
        aggregator.finish(0)?;
        let rest = aggregator.take([0], 1)?;
        rest.abandoned.into_iter().for_each(|set| complaints.add(&set.into()));
        ensure!(rest.tally.get(Counter::Records) > 0, "the input holds no flow record");
        self.hand_on(&mut aggregator, &Second::ALL, sink).map(drop)
    }

    fn read_topic(
        &self,
        mut source: Source,
        time: &Range<Second>,
        complaints: &mut Complaints,
        sink: Sink<'_>,
    ) -> Result<()> {
        let mut aggregator = self.aggregator(&source.settings)?;
        for (partition, mut history) in (0..).zip(source.histories(time.start - LEAD_IN_SECONDS)?) {
            if let Some(kept) =
                history.starts_late.filter(|kept| history.is_cut && kept.second() > time.start)
            {
                warn!("retention has deleted the flows of partition {partition} before {kept}");
            }
            while aggregator.watermark(partition) < Some(time.end + LEAD_OUT_SECONDS) {
                let Some(message) = history.next()? else { break };
                let outcome = source.reader.feed(&message, partition, &mut aggregator)?;
                if let Some(reason) =
                    outcome.err().filter(|_| aggregator.watermark(partition) >= Some(time.start))
                {
                    complaints.add(&Rejected {
                        file: None,
                        place: format!("partition {partition}, offset {}", message.offset()),
                        reason,
                    });
                }
                if !self.hand_on(&mut aggregator, time, sink)? {
                    return Ok(());
                }
            }
            aggregator.finish(partition)?;
        }
        let abandoned = aggregator.take([], source.partitions)?.abandoned.into_iter();
        abandoned
            .filter(|set| time.contains(&set.received.second()))
            .for_each(|set| complaints.add(&set.into()));
        self.hand_on(&mut aggregator, time, sink).map(drop)
    }
}

#[async_trait]
impl TableProvider for Flows {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _: &dyn Session,
        columns: Option<&[usize]>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>, DataFusionError> {
        let columns = columns.unwrap_or(&self.columns).to_vec();
        let schema = Arc::new(self.schema.project(&columns)?);
        let scan = Arc::new(Self { input: self.input.clone(), columns, schema: schema.clone() });
        Ok(Arc::new(StreamingTableExec::try_new(schema, vec![scan], None, [], false, limit)?))
    }
}

impl PartitionStream for Flows {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let mut stream = RecordBatchReceiverStreamBuilder::new(self.schema.clone(), 2);
        let sender = stream.tx();
        let scan = self.clone();
        stream.spawn_blocking(move || {
            let outcome = scan.read(&mut |batch| sender.blocking_send(Ok(batch)).is_ok());
            outcome.map_err(|error| DataFusionError::Execution(format!("{error:#}")))
        });
        stream.build()
    }
}
