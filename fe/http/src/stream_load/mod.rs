//! Stream Load: one request is one atomic load.

pub(crate) mod rejected;
mod report;
pub(crate) mod transactions;
mod upload;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::header::CONNECTION;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::Response;
use axum::{Extension, Json};
use report::Report;
use serde_json::{Value, json};
use staffa_common::{Error, ErrorKind, Result};
use staffa_ingest::Settings;
use staffa_txn::{BeginError, LabelState};
use upload::Upload;

use crate::Services;
use crate::access::authenticate;
use crate::reply::{Failure, json_reply};

/// How long a load with `two_phase_commit` waits for its second phase. A job that is down for longer loses its rows.
const PREPARED_FOR: Duration = Duration::from_secs(86_400);

/// What a frontend keeps between requests.
#[derive(Default)]
pub(crate) struct Memory {
    transactions: transactions::OpenTransactions,
    rejected: rejected::RejectedRows,
}

pub(crate) async fn run(
    State(services): State<Arc<Services>>,
    Extension(memory): Extension<Arc<Memory>>,
    Path((database, table)): Path<(String, String)>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Failure> {
    // A task of its own, since this future is dropped when the client leaves, and a commit must not stop halfway.
    let task = tokio::spawn(async move {
        let (started, mut upload) = (Instant::now(), Upload::new(body));
        let mut report = Report::of(&headers);
        let outcome = load(&services, &database, &table, &headers, &mut upload, &mut report).await;
        respond(&outcome, report.to_json(&outcome, started, &memory, &headers), upload)
    });
    Ok(task.await.map_err(Error::internal)?)
}

fn respond(outcome: &Result<(), BeginError>, reply: Value, upload: Upload) -> Response {
    // Connectors read the outcome of anything but a login from `Status`.
    let is_denied = matches!(outcome, Err(BeginError::Other(error)) if error.kind == ErrorKind::AccessDenied);
    let mut response = json_reply(if is_denied { StatusCode::UNAUTHORIZED } else { StatusCode::OK }, reply);
    if outcome.is_err() {
        // The client may or may not send the rest, so no further request can be told from it.
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        tokio::spawn(upload.drain());
    }
    response
}

async fn load(
    services: &Services,
    database: &str,
    table: &str,
    headers: &HeaderMap,
    upload: &mut Upload,
    report: &mut Report,
) -> Result<(), BeginError> {
    let started = Instant::now();
    let user = authenticate(services, headers).await?;
    let (ingest, settings) = (&services.ingest, Settings::Headers(headers));
    ingest.catalog.snapshot().await?;
    let request = ingest.request(settings, &user, database, table)?;
    let prepares_for = (settings.flag("two_phase_commit")? == Some(true)).then_some(PREPARED_FOR);
    let mut intake = ingest.begin("STREAM_LOAD", &user, database, settings.text(&["label"])?).await?;
    (report.label, report.txn, report.begin_time) = (intake.label().to_owned(), Some(intake.txn()), started.elapsed());

    let (seconds, deadline) = (request.timeout.as_secs(), tokio::time::Instant::now() + request.timeout);
    let late = || async move {
        tokio::time::sleep_until(deadline).await;
        Error::new(ErrorKind::Timeout, format!("the load passed its timeout of {seconds} s"))
    };
    intake.write(&request, upload.parts(), late(), &mut report.tally).await?;
    let started = Instant::now();
    let committed = intake.end(prepares_for, late()).await;
    report.commit_time = started.elapsed();
    if committed.as_ref().is_err_and(|error| error.kind == ErrorKind::LabelExists)
        && let Ok(LabelState::Committed(txn)) = services.ingest.writer.label_state(database, &report.label).await
    {
        return Err(BeginError::Finished { label: report.label.clone(), txn });
    }
    Ok(committed?)
}

/// Aborts a load that is running or prepared.
pub(crate) async fn cancel(
    State(services): State<Arc<Services>>,
    Extension(memory): Extension<Arc<Memory>>,
    Path((database, _)): Path<(String, String)>,
    Query(parameters): Query<HashMap<String, String>>,
    headers: HeaderMap,
) -> Result<Json<Value>, Failure> {
    let (label, state) = label_state(&services, &database, &parameters, &headers).await?;
    match state {
        LabelState::Running(txn) | LabelState::Prepared(txn) | LabelState::Committed(txn) => {
            services.ingest.catalog.roll_back(txn).await?;
        }
        LabelState::Unknown => {}
    }
    memory.transactions.forget(&(database, label.to_owned()));
    Ok(Json(json!({"status": "OK", "code": 0, "msg": "Success"})))
}

async fn label_state<'a>(
    services: &Services,
    database: &str,
    parameters: &'a HashMap<String, String>,
    headers: &HeaderMap,
) -> Result<(&'a str, LabelState)> {
    authenticate(services, headers).await?;
    let label = parameters.get("label").ok_or_else(|| Error::invalid("the parameter label is missing"))?;
    Ok((label, services.ingest.writer.label_state(database, label).await?))
}

/// What became of a label.
pub(crate) async fn state(
    State(services): State<Arc<Services>>,
    Path(database): Path<String>,
    Query(parameters): Query<HashMap<String, String>>,
    headers: HeaderMap,
) -> Result<Json<Value>, Failure> {
    let state = match label_state(&services, &database, &parameters, &headers).await?.1 {
        LabelState::Unknown => "UNKNOWN",
        LabelState::Running(_) => "PREPARE",
        LabelState::Prepared(_) => "PREPARED",
        LabelState::Committed(_) => "VISIBLE",
    };
    let in_doris = if state == "PREPARED" { "PRECOMMITTED" } else { state };
    Ok(Json(
        json!({"state": state, "data": in_doris, "reason": "", "status": "OK", "code": 0, "msg": "Success", "message": "OK"}),
    ))
}

/// What `staffa load` needs to know of a table.
pub(crate) async fn target(
    State(services): State<Arc<Services>>,
    Path((database, table)): Path<(String, String)>,
    headers: HeaderMap,
) -> Result<Json<Value>, Failure> {
    authenticate(&services, &headers).await?;
    let snapshot = services.ingest.catalog.snapshot().await?;
    let table = snapshot.table(&database, &table)?;
    let columns = table.definition.schema.columns.iter();
    let columns: Value = columns.map(|column| json!({"name": column.name, "type": column.data_type})).collect();
    Ok(Json(json!({"identity": format!("{}-{}", table.id, table.times_emptied), "columns": columns})))
}
