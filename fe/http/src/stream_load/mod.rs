//! Stream Load: one request is one atomic load.

mod headers;
mod names;
mod report;
mod upload;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::header::CONNECTION;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::Response;
use futures::FutureExt;
use headers::LoadRequest;
use report::Report;
use serde_json::{Value, json};
use staffa_common::{Error, ErrorKind, Result};
use staffa_txn::{BeginError, LabelState, Load};
use upload::{Parsed, Upload};

use crate::Services;
use crate::access::authenticate;
use crate::reply::{Failure, json_reply};

pub(crate) async fn run(
    State(services): State<Arc<Services>>,
    Path((database, table)): Path<(String, String)>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Failure> {
    // A task of its own, since this future is dropped when the client leaves, and a commit must not stop halfway.
    let task = tokio::spawn(async move {
        let (started, mut upload) = (Instant::now(), Upload::new(body));
        let label = headers.get("label").map(|label| String::from_utf8_lossy(label.as_bytes()).into_owned());
        let mut report = Report { label: label.unwrap_or_default(), ..Report::default() };
        let outcome = load(&services, &database, &table, &headers, &mut upload, &mut report).await;
        report.bytes = upload.bytes;
        // Connectors read the outcome of anything but a login from `Status`.
        let is_denied = matches!(&outcome, Err(BeginError::Other(error)) if error.kind == ErrorKind::AccessDenied);
        let status = if is_denied { StatusCode::UNAUTHORIZED } else { StatusCode::OK };
        let has_failed = outcome.is_err();
        let mut response = json_reply(status, report.to_json(outcome, started));
        if has_failed {
            // The client may or may not send the rest, so no further request can be told from it.
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            tokio::spawn(upload.drain());
        }
        response
    });
    Ok(task.await.map_err(Error::internal)?)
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
    let snapshot = services.catalog.snapshot().await?;
    let request = LoadRequest::from_headers(headers, &user, services)?;
    let mut load = services.writer.begin(&snapshot, database, table, request.load.clone()).await?;
    // It pins files, and a load may stay open for hours.
    drop(snapshot);
    (report.label, report.txn, report.begin_time) = (load.label().to_owned(), Some(load.txn()), started.elapsed());

    let (seconds, deadline) = (request.timeout.as_secs(), tokio::time::Instant::now() + request.timeout);
    let late = move || Error::new(ErrorKind::Timeout, format!("the load passed its timeout of {seconds} s"));
    let written = tokio::time::timeout_at(deadline, write_body(&mut load, request, upload, report)).await;
    written.unwrap_or_else(|_| Err(late()))?;

    let started = Instant::now();
    let committed = load.interrupted_by(tokio::time::sleep_until(deadline).map(move |()| late())).commit().await;
    report.commit_time = started.elapsed();
    if committed.as_ref().is_err_and(|error| error.kind == ErrorKind::LabelExists)
        && let Ok(LabelState::Committed(txn)) = services.writer.label_state(database, &report.label).await
    {
        return Err(BeginError::Finished { label: report.label.clone(), txn });
    }
    Ok(committed?)
}

async fn write_body(load: &mut Load, request: LoadRequest, upload: &mut Upload, report: &mut Report) -> Result<()> {
    let (parser, mut parsed) = Parsed::start(load.table().definition.schema.clone(), request.read)?;
    let write_rows = async {
        loop {
            let started = Instant::now();
            let Some(mut rows) = parsed.next().await? else { return check_filtered(report, request.max_filter_ratio) };
            report.read_time += started.elapsed();
            let started = Instant::now();
            rows.reject(&load.misplaced(&rows.batch)?)?;
            report.count(&rows);
            // With any other ratio, good rows to come could outweigh the bad ones.
            if request.max_filter_ratio == 0.0 {
                check_filtered(report, 0.0)?;
            }
            load.write(rows.batch).await?;
            report.write_time += started.elapsed();
        }
    };
    tokio::try_join!(upload.forward(parser), write_rows).map(drop)
}

fn check_filtered(report: &Report, max_ratio: f64) -> Result<()> {
    let ratio = report.filtered_rows as f64 / (report.good_rows + report.filtered_rows) as f64;
    match &report.first_rejection {
        // These words tell the StarRocks connector not to retry.
        Some(first) if ratio > max_ratio => {
            Err(Error::new(ErrorKind::BadValue, format!("too many filtered rows: {first}")))
        }
        _ => Ok(()),
    }
}

/// What became of a label.
pub(crate) async fn state(
    State(services): State<Arc<Services>>,
    Path(database): Path<String>,
    Query(parameters): Query<HashMap<String, String>>,
    headers: HeaderMap,
) -> Result<Json<Value>, Failure> {
    authenticate(&services, &headers).await?;
    let label = parameters.get("label").ok_or_else(|| Error::invalid("the parameter label is missing"))?;
    services.catalog.snapshot().await?;
    let state = match services.writer.label_state(&database, label).await? {
        LabelState::Unknown => "UNKNOWN",
        LabelState::Running(_) => "PREPARE",
        LabelState::Committed(_) => "VISIBLE",
    };
    Ok(Json(
        json!({"state": state, "data": state, "reason": "", "status": "OK", "code": 0, "msg": "Success", "message": "OK"}),
    ))
}

/// What `staffa load` needs to know of a table.
pub(crate) async fn target(
    State(services): State<Arc<Services>>,
    Path((database, table)): Path<(String, String)>,
    headers: HeaderMap,
) -> Result<Json<Value>, Failure> {
    authenticate(&services, &headers).await?;
    let snapshot = services.catalog.snapshot().await?;
    let table = snapshot.table(&database, &table)?;
    let columns = table.definition.schema.columns.iter();
    let columns: Value = columns.map(|column| json!({"name": column.name, "type": column.data_type})).collect();
    Ok(Json(json!({"identity": format!("{}-{}", table.id, table.times_emptied), "columns": columns})))
}
