//! What Doris' connectors ask beside their loads. They match the wording of these replies.

use std::collections::HashMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::HeaderMap;
use serde_json::{Value, json};
use staffa_common::ids::TxnId;
use staffa_common::schema::{Column, KeyModel};
use staffa_common::{DataType, Error, ErrorKind, Result};
use staffa_ingest::Settings;
use staffa_txn::LabelState;

use crate::Services;
use crate::access::authenticate;
use crate::reply::Failure;

/// The second phase of a load with `two_phase_commit`.
pub(crate) async fn end_transaction(
    State(services): State<Arc<Services>>,
    Path(path): Path<HashMap<String, String>>,
    headers: HeaderMap,
) -> Result<Json<Value>, Failure> {
    authenticate(&services, &headers).await?;
    Ok(Json(match end(&services, &path["database"], Settings::Headers(&headers)).await {
        Ok(message) => json!({"status": "Success", "msg": message}),
        Err(error) => json!({"status": "Fail", "msg": format!("errCode = 2, detailMessage = {}", error.message)}),
    }))
}

async fn end(services: &Services, database: &str, headers: Settings<'_>) -> Result<String> {
    let operation = headers.required("txn_operation")?.to_lowercase();
    let txn = match headers.number(&["txn_id"], i64::MIN, i64::MAX)? {
        Some(txn) => TxnId(txn as u64),
        None => match services.ingest.writer.label_state(database, headers.required("label")?).await? {
            LabelState::Running(txn) | LabelState::Prepared(txn) | LabelState::Committed(txn) => txn,
            LabelState::Unknown => {
                return Err(Error::invalid(format!("transaction [{}] not found", headers.required("label")?)));
            }
        },
    };
    let (snapshot, says) =
        (services.ingest.catalog.snapshot().await?, |state: &str| format!("transaction [{}] {state}", txn.0 as i64));
    let database = snapshot.database(database)?.id;
    match (operation.as_str(), snapshot.prepared(txn)) {
        (_, Some(prepared)) if prepared.database != database => {
            Err(Error::invalid(says("belongs to another database")))
        }
        _ if snapshot.is_committed(txn) => Err(Error::invalid(says("is already visible, not pre-committed."))),
        _ if snapshot.has_ended(txn) => Err(Error::invalid(says("is already aborted"))),
        ("commit", Some(_)) => services.ingest.writer.commit_prepared(txn).await.map(|()| says("commit successfully.")),
        ("commit", None) => Err(Error::invalid(says("not found"))),
        ("abort", _) => match services.ingest.catalog.roll_back(txn).await {
            Err(error) if error.kind == ErrorKind::Invalid => Err(Error::invalid(says("not found"))),
            outcome => outcome.map(|()| says("abort successfully.")),
        },
        _ => Err(Error::invalid("the header txn_operation must be commit or abort")),
    }
}

pub(crate) async fn schema(
    State(services): State<Arc<Services>>,
    Path((database, table)): Path<(String, String)>,
    headers: HeaderMap,
) -> Result<Json<Value>, Failure> {
    authenticate(&services, &headers).await?;
    let snapshot = services.ingest.catalog.snapshot().await?;
    let schema = &snapshot.table(&database, &table)?.definition.schema;
    let describe = |column: &Column| {
        let (name, fold) = (column.data_type.to_string(), column.fold_name().unwrap_or_default());
        let name = name.split('(').next();
        let mut described =
            json!({"name": column.name, "type": name, "comment": column.comment, "aggregation_type": fold});
        if let DataType::Decimal { precision, scale } = column.data_type {
            (described["precision"], described["scale"]) = (precision.into(), scale.into());
        }
        described
    };
    let model = match schema.model {
        KeyModel::Duplicate => "DUP_KEYS",
        KeyModel::Aggregate => "AGG_KEYS",
        KeyModel::Unique | KeyModel::Primary => "UNIQUE_KEYS",
    };
    Ok(success(
        json!({"status": 200, "keysType": model, "properties": Value::from_iter(schema.columns.iter().map(describe))}),
    ))
}

/// The nodes that take loads, which are the frontends.
pub(crate) async fn backends(
    State(services): State<Arc<Services>>,
    headers: HeaderMap,
) -> Result<Json<Value>, Failure> {
    authenticate(&services, &headers).await?;
    let snapshot = services.ingest.catalog.snapshot().await?;
    let live = snapshot.frontends.values().filter(|info| info.is_alive);
    let listed = live.map(|info| json!({"ip": info.host_and_port().0, "http_port": info.http_port, "is_alive": true}));
    Ok(success(json!({"backends": Value::from_iter(listed)})))
}

fn success(data: Value) -> Json<Value> {
    Json(json!({"msg": "success", "code": 0, "data": data, "count": 0}))
}
