//! StarRocks' transactions: begin, any number of loads into tables of one database, prepare, and commit or roll back.
//!
//! An open one lives on the frontend that began it, to which the others redirect. A prepared one is in the catalog.

use std::collections::HashMap;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use parking_lot::Mutex;
use serde_json::json;
use staffa_common::{Error, ErrorKind, Result};
use staffa_ingest::{Ingest, Intake, MAX_TIMEOUT_SECONDS, Settings, Tally};
use staffa_txn::{BeginError, LabelState};
use tokio::time::{Instant, sleep, sleep_until};

use super::report::Report;
use super::upload::Upload;
use super::{Memory, respond};
use crate::Services;
use crate::access::authenticate;
use crate::reply::Failure;

const MAX_OPEN: usize = 4096;
const OPEN_SECONDS: u64 = 600;
const PREPARED_SECONDS: u64 = 86_400;
const EXPIRY_PERIOD: Duration = Duration::from_secs(1);

/// The database and the label.
type Key = (String, String);
/// Empty once the transaction has ended.
type Slot = tokio::sync::Mutex<Option<Open>>;

#[derive(Default)]
pub(super) struct OpenTransactions(Mutex<HashMap<Key, Arc<Slot>>>);

impl OpenTransactions {
    /// Frees the label of one that was aborted in the catalog, unless a request of it is under way.
    pub fn forget(&self, key: &Key) {
        let slot = self.0.lock().get(key).cloned();
        slot.iter().filter_map(|slot| slot.try_lock().ok()).for_each(|mut open| *open = None);
    }
}

struct Open {
    intake: Intake,
    totals: Tally,
    deadline: Instant,
    used: Instant,
}

enum Answer {
    Done,
    Elsewhere(String),
    /// One of StarRocks' statuses, and why.
    Refused(&'static str, String),
}

struct Call {
    services: Arc<Services>,
    memory: Arc<Memory>,
    headers: HeaderMap,
    uri: Uri,
    report: Report,
}

pub(crate) async fn load(
    services: State<Arc<Services>>,
    memory: Extension<Arc<Memory>>,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Failure> {
    step(services, memory, Path("load".to_owned()), uri, headers, body).await
}

pub(crate) async fn step(
    State(services): State<Arc<Services>>,
    Extension(memory): Extension<Arc<Memory>>,
    Path(step): Path<String>,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Failure> {
    // A task of its own, since this future is dropped when the client leaves.
    let task = tokio::spawn(async move {
        let (started, mut upload) = (std::time::Instant::now(), Upload::new(body));
        let mut call = Call { report: Report::of(&headers), services, memory, headers, uri };
        let answer = call.run(&step, &mut upload).await;
        let outcome = match &answer {
            Ok(Answer::Done) => Ok(()),
            Ok(Answer::Elsewhere(address)) => {
                tokio::spawn(upload.drain());
                return Redirect::temporary(address).into_response();
            }
            Ok(Answer::Refused(_, reason)) => Err(Error::invalid(reason).into()),
            Err(error) => Err(error.clone()),
        };
        let mut reply = call.report.to_json(&outcome, started, &call.memory, &call.headers);
        reply["Status"] = json!(match answer {
            Ok(Answer::Refused(status, _)) => status,
            Ok(_) => "OK",
            Err(BeginError::Other(error)) if error.kind == ErrorKind::OutcomeUnknown => "INTERNAL_ERROR",
            Err(BeginError::Other(_)) => "FAILED",
            Err(_) => "LABEL_ALREADY_EXISTS",
        });
        respond(&outcome, reply, upload)
    });
    Ok(task.await.map_err(Error::internal)?)
}

impl Call {
    async fn run(&mut self, step: &str, upload: &mut Upload) -> Result<Answer, BeginError> {
        let user = authenticate(&self.services, &self.headers).await?;
        let headers = Settings::Headers(&self.headers);
        let key = (headers.required("db")?.to_owned(), headers.required("label")?.to_owned());
        match step {
            "begin" => return self.begin(&user, key).await.map(|()| Answer::Done),
            "load" | "prepare" | "commit" | "rollback" => {}
            _ => return Err(Error::unsupported(format!("the transaction step {step:.100}")).into()),
        }
        let slot = self.memory.transactions.0.lock().get(&key).cloned();
        let Some(slot) = slot else { return Ok(self.not_open_here(step, &key).await?) };
        let Ok(mut held) = slot.try_lock() else {
            return Ok(Answer::Refused(
                "TXN_IN_PROCESSING",
                "another request of the transaction is under way".to_owned(),
            ));
        };
        // Unless it is put back, the transaction is aborted.
        let Some(mut open) = held.take() else { return Ok(self.not_open_here(step, &key).await?) };
        self.report.txn = Some(open.intake.txn());
        if step == "load" {
            self.services.ingest.catalog.snapshot().await?;
            let request = self.services.ingest.request(headers, &user, &key.0, headers.required("table")?)?;
            let late = async {
                sleep_until(open.deadline).await;
                Error::new(ErrorKind::Timeout, "the transaction passed its timeout")
            };
            open.intake.write(&request, upload.parts(), late, &mut self.report.tally).await?;
            open.totals.add(self.report.tally.counts, &self.report.tally.listed);
            *held = Some(Open { used: Instant::now(), ..open });
            return Ok(Answer::Done);
        }
        self.report.tally = open.totals;
        match step {
            "prepare" => open.intake.end(Some(self.seconds("prepared_timeout", PREPARED_SECONDS)?), pending()).await?,
            "commit" => open.intake.end(None, pending()).await?,
            _ => drop(open.intake),
        }
        Ok(Answer::Done)
    }

    fn seconds(&self, header: &str, usual: u64) -> Result<Duration> {
        Ok(Duration::from_secs(
            Settings::Headers(&self.headers).number(&[header], 1, MAX_TIMEOUT_SECONDS)?.unwrap_or(usual),
        ))
    }

    async fn begin(&mut self, user: &str, key: Key) -> Result<(), BeginError> {
        let (timeout, idle_limit) =
            (self.seconds("timeout", OPEN_SECONDS)?, self.seconds("idle_transaction_timeout", MAX_TIMEOUT_SECONDS)?);
        if self.memory.transactions.0.lock().len() >= MAX_OPEN {
            return Err(Error::new(
                ErrorKind::LimitExceeded,
                format!("this frontend has {MAX_OPEN} open transactions"),
            )
            .into());
        }
        self.services.ingest.catalog.snapshot().await?;
        let intake = self.services.ingest.begin("TRANSACTION", user, &key.0, Some(&key.1)).await?;
        self.report.txn = Some(intake.txn());
        let open = Open { intake, totals: Tally::default(), deadline: Instant::now() + timeout, used: Instant::now() };
        let (slot, memory) = (Arc::new(Slot::new(Some(open))), self.memory.clone());
        memory.transactions.0.lock().insert(key.clone(), slot.clone());
        tokio::spawn(async move {
            let has_ended = |open: &mut Option<Open>| {
                open.take_if(|open| {
                    open.deadline <= Instant::now() || open.used.elapsed() >= idle_limit || open.intake.has_ended()
                });
                open.is_none()
            };
            while !slot.try_lock().is_ok_and(|mut open| has_ended(&mut open)) {
                sleep(EXPIRY_PERIOD).await;
            }
            let mut all = memory.transactions.0.lock();
            // The label may be in use again.
            if all.get(&key).is_some_and(|listed| Arc::ptr_eq(listed, &slot)) {
                all.remove(&key);
            }
        });
        Ok(())
    }

    async fn not_open_here(&mut self, step: &str, (database, label): &Key) -> Result<Answer> {
        let (Ingest { catalog, writer, .. }, is_ending) =
            (&*self.services.ingest, matches!(step, "commit" | "prepare"));
        let refused =
            |status, state: &str| Ok(Answer::Refused(status, format!("the transaction with label {label} {state}")));
        let state = writer.label_state(database, label).await?;
        if let LabelState::Running(txn) | LabelState::Prepared(txn) | LabelState::Committed(txn) = state {
            self.report.txn = Some(txn);
        }
        match (state, step) {
            (LabelState::Unknown, "rollback") | (LabelState::Prepared(_), "prepare") => Ok(Answer::Done),
            (LabelState::Unknown, _) => refused("TXN_NOT_EXISTS", "was rolled back, or never began"),
            (LabelState::Committed(_), _) if is_ending => Ok(Answer::Done),
            (LabelState::Committed(_), _) => refused("FAILED", "has committed"),
            (LabelState::Prepared(txn), "commit") => writer.commit_prepared(txn).await.map(|()| Answer::Done),
            (LabelState::Prepared(txn), "rollback") => catalog.roll_back(txn).await.map(|()| Answer::Done),
            (LabelState::Prepared(_), _) => refused("FAILED", "is prepared, and takes no more rows"),
            (LabelState::Running(txn), _) => {
                let snapshot = catalog.current();
                let owner = snapshot.owner_of(txn).filter(|&owner| owner != writer.node());
                match owner.and_then(|owner| snapshot.frontends.get(&owner)) {
                    Some(info) => Ok(Answer::Elsewhere(format!(
                        "http://{}:{}{}",
                        info.host_and_port().0,
                        info.http_port,
                        self.uri.path()
                    ))),
                    None => refused("TXN_IN_PROCESSING", "is busy with another request"),
                }
            }
        }
    }
}
