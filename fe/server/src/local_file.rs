//! `LOAD DATA LOCAL INFILE`, which is a Stream Load whose body comes over the MySQL connection.

use std::future::pending;

use futures::{FutureExt, StreamExt};
use staffa_common::session::{LoadFile, Outcome};
use staffa_common::{Error, ErrorKind, Result};
use staffa_ingest::{LOAD_SETTINGS, Settings, Tally};
use staffa_parser::TableName;
use staffa_parser::jobs::Properties;
use staffa_sql::QueryContext;

use crate::frontend::Frontend;
use crate::processes::Running;

const OWN_SETTINGS: &str =
    "compress_type compression exec_mem_limit label max_filter_ratio skip_header skip_lines timeout";

/// The load's own `timeout` holds in place of `query_timeout`.
pub async fn begin(
    name: String,
    table: &TableName,
    properties: &Properties,
    frontend: &Frontend,
    context: QueryContext,
    running: Running,
    note_commit: impl FnOnce() + Send + 'static,
) -> Result<Outcome> {
    Settings::check_known(properties, &[LOAD_SETTINGS, OWN_SETTINGS])?;
    let (ingest, database, mut properties) =
        (&frontend.streams.ingest, table.database_or(context.database.as_deref())?, properties.clone());
    properties.entry("time_zone".to_owned()).or_insert_with(|| context.variables.time_zone().to_string());
    let settings = Settings::Properties(&properties);
    let request = ingest.request(settings, &context.user, database, &table.name)?;
    let mut intake = ingest.begin("LOAD_DATA", &context.user, database, settings.text(&["label"])?).await?;
    let load: LoadFile = Box::new(move |parts| {
        async move {
            let (mut tally, seconds) = (Tally::default(), request.timeout.as_secs());
            let late = async {
                let killed = tokio::time::timeout(request.timeout, running.cancellation.cancelled()).await;
                killed.map_or_else(
                    |_| Error::new(ErrorKind::Timeout, format!("the load passed its timeout of {seconds} s")),
                    |()| staffa_exec::cancelled(),
                )
            };
            intake.write(&request, parts.map(Ok), late, &mut tally).await?;
            intake.end(None, pending()).await?;
            note_commit();
            let counts = tally.counts;
            let info = format!(
                "Records: {}  Deleted: 0  Skipped: {}  Warnings: 0",
                counts.total(),
                counts.total() - counts.loaded
            );
            Ok(Outcome::Done { affected_rows: counts.loaded, info })
        }
        .boxed()
    });
    Ok(Outcome::NeedsFile { name, load })
}
