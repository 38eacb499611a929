//! `flowseer query`: SQL over the flow columns of files, or of a stretch of a topic.

mod flows;

use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use datafusion::error::DataFusionError;
use datafusion::execution::FunctionRegistry;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::functions::unicode::planner::UnicodeFunctionPlanner;
use datafusion::prelude::{SQLOptions, SessionConfig, SessionContext};
use flowseer_operators::sql::in_network;
use flowseer_schemas::Second;
use futures::TryStreamExt;

use self::flows::{Flows, Origin};
use crate::clock::time_argument;
use crate::config::Config;
use crate::files::Inputs;

/// Past this, sorting and grouping go on in temporary files.
const MEMORY_BYTES: usize = 2 << 30;
/// A table's columns are as wide as their widest cell, so all its rows are held at once.
const MAX_TABLE_ROWS: usize = 10_000;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Csv,
    /// One object on each line
    Json,
}

#[derive(clap::Args)]
pub struct Args {
    /// A SELECT over the table `flows`; `DESCRIBE flows` lists its columns
    sql: String,
    /// Captures or files of flows, or folders of them; `-` is standard input
    #[arg(required_unless_present = "topic", conflicts_with_all = ["topic", "from", "to"], value_name = "FILE")]
    files: Vec<PathBuf>,
    /// A flows topic to read, in place of files. The live pipeline is not disturbed
    #[arg(long, requires_all = ["from", "to"])]
    topic: Option<String>,
    /// The receive time at which the topic's stretch starts
    #[arg(long, value_name = "TIME", value_parser = time_argument)]
    from: Option<Second>,
    /// The receive time before which it ends
    #[arg(long, value_name = "TIME", value_parser = time_argument)]
    to: Option<Second>,
    #[arg(long, default_value = "table")]
    format: Format,
}

pub fn run(args: &Args, config: &Config) -> Result<()> {
    let origin = match (&args.topic, args.from.zip(args.to)) {
        (Some(topic), Some((from, to))) => {
            ensure!(from < to, "--from, {from}, must be before --to, {to}");
            Origin::Topic(topic.clone(), from..to)
        }
        _ => Origin::Files(Inputs::find(&args.files)?),
    };
    let memory = RuntimeEnvBuilder::new().with_memory_limit(MEMORY_BYTES, 1.0).build_arc()?;
    let mut context =
        SessionContext::new_with_config_rt(SessionConfig::new().with_target_partitions(1), memory);
    context.register_expr_planner(Arc::new(UnicodeFunctionPlanner))?;
    context.register_udf(in_network(DataType::Utf8));
    context.register_table("flows", Arc::new(Flows::new(config.clone(), origin)))?;
    // A query only reads: it can neither write a file nor open another.
    let only_reading =
        SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
    let outcome = tokio::runtime::Builder::new_current_thread().build()?.block_on(async {
        let rows = context.sql_with_options(&args.sql, only_reading).await?.execute_stream().await?;
        print(rows, args.format).await
    });
    // DataFusion's message holds those of its causes already.
    outcome.map_err(|error| {
        error.downcast::<DataFusionError>().map_or_else(|other| other, |error| anyhow!("{error}"))
    })
}

async fn print(mut rows: SendableRecordBatchStream, format: Format) -> Result<()> {
    let mut out = BufWriter::new(std::io::stdout());
    // With no rows there is still a header.
    let mut held = vec![RecordBatch::new_empty(rows.schema())];
    let mut write = |batch: &RecordBatch, is_first: bool| {
        let mut text = Vec::new();
        match format {
            Format::Csv => {
                arrow::csv::WriterBuilder::new().with_header(is_first).build(&mut text).write(batch)?
            }
            Format::Json => arrow::json::WriterBuilder::new()
                .with_explicit_nulls(true)
                .build::<_, arrow::json::writer::LineDelimited>(&mut text)
                .write(batch)?,
            Format::Table => {}
        }
        anyhow::Ok(out.write_all(&text)?)
    };
    write(&held[0], true)?;
    while let Some(batch) = rows.try_next().await? {
        write(&batch, false)?;
        held.extend(matches!(format, Format::Table).then_some(batch));
        ensure!(
            held.iter().map(RecordBatch::num_rows).sum::<usize>() <= MAX_TABLE_ROWS,
            "the result has more than {MAX_TABLE_ROWS} rows; add a LIMIT, or use --format csv or json"
        );
    }
    if matches!(format, Format::Table) {
        writeln!(out, "{}", arrow::util::pretty::pretty_format_batches(&held)?)?;
    }
    Ok(out.flush()?)
}
