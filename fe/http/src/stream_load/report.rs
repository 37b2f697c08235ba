//! A Stream Load's reply: the fields of StarRocks and those of Doris, since connectors ignore what they do not know.

use std::time::{Duration, Instant};

use axum::http::HeaderMap;
use serde_json::{Value, json};
use staffa_common::ids::TxnId;
use staffa_common::{Error, ErrorKind};
use staffa_ingest::{Settings, Tally};
use staffa_txn::BeginError;

use super::Memory;

#[derive(Default)]
pub(super) struct Report {
    pub label: String,
    pub txn: Option<TxnId>,
    pub is_two_phase: bool,
    pub tally: Tally,
    pub begin_time: Duration,
    pub commit_time: Duration,
}

impl Report {
    pub fn of(headers: &HeaderMap) -> Self {
        let label = headers.get("label").map(|label| String::from_utf8_lossy(label.as_bytes()).into_owned());
        let is_two_phase = Settings::Headers(headers).flag("two_phase_commit") == Ok(Some(true));
        Self { label: label.unwrap_or_default(), is_two_phase, ..Self::default() }
    }

    pub fn to_json(
        &self,
        outcome: &Result<(), BeginError>,
        started: Instant,
        memory: &Memory,
        headers: &HeaderMap,
    ) -> Value {
        let (status, existing) = match outcome {
            Ok(()) => ("Success", None),
            Err(BeginError::Finished { .. }) => ("Label Already Exists", Some("FINISHED")),
            Err(BeginError::Prepared { .. }) if self.is_two_phase => ("Label Already Exists", Some("PRECOMMITTED")),
            Err(BeginError::Running { .. } | BeginError::Prepared { .. }) => ("Label Already Exists", Some("RUNNING")),
            Err(BeginError::Other(error)) if error.kind == ErrorKind::OutcomeUnknown => ("Outcome Unknown", None),
            Err(BeginError::Other(_)) => ("Fail", None),
        };
        let outcome = outcome.clone().map_err(Error::from);
        let message = outcome.as_ref().map_or_else(|error| error.message.as_str(), |()| "OK");
        let milliseconds = |time: Duration| time.as_millis() as u64;
        let loaded = |rows: u64| if outcome.is_ok() { rows } else { 0 };
        let Tally { counts, listed, read_time, write_time } = &self.tally;
        let mut reply = json!({
            "TxnId": self.txn.map_or(-1, |txn| txn.0 as i64),
            "Label": self.label,
            "Status": status,
            "Message": message,
            "TwoPhaseCommit": self.is_two_phase.to_string(),
            "NumberTotalRows": counts.total(),
            "NumberLoadedRows": loaded(counts.loaded),
            "NumberFilteredRows": counts.rejected,
            "NumberUnselectedRows": counts.unselected,
            "NumberNulledRows": loaded(counts.nulled),
            "LoadBytes": counts.bytes,
            "LoadTimeMs": milliseconds(started.elapsed()),
            "BeginTxnTimeMs": milliseconds(self.begin_time),
            "StreamLoadPlanTimeMs": 0,
            "StreamLoadPutTimeMs": 0,
            "ReceiveDataTimeMs": milliseconds(*read_time),
            "ReadDataTimeMs": milliseconds(*read_time),
            "WriteDataTimeMs": milliseconds(*write_time),
            "CommitAndPublishTimeMs": milliseconds(self.commit_time),
        });
        if let Some(existing) = existing {
            reply["ExistingJobStatus"] = existing.into();
        }
        if let Some(rejection) = listed.first() {
            reply["FirstErrorMsg"] = rejection.message.as_str().into();
        }
        if let Some(host) = Settings::Headers(headers).text(&["host"]).ok().flatten().filter(|_| !listed.is_empty()) {
            reply["ErrorURL"] = memory.rejected.keep(listed, host).into();
        }
        reply
    }
}
