//! A Stream Load's reply: the fields of StarRocks and those of Doris, since connectors ignore what they do not know.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use staffa_common::ids::TxnId;
use staffa_common::{Error, ErrorKind};
use staffa_load::{Rejection, Rows};
use staffa_txn::BeginError;

#[derive(Default)]
pub(super) struct Report {
    pub label: String,
    pub txn: Option<TxnId>,
    pub good_rows: u64,
    pub filtered_rows: u64,
    pub nulled_rows: u64,
    pub first_rejection: Option<Rejection>,
    pub bytes: u64,
    pub begin_time: Duration,
    pub read_time: Duration,
    pub write_time: Duration,
    pub commit_time: Duration,
}

impl Report {
    pub fn count(&mut self, rows: &Rows) {
        self.good_rows += rows.batch.num_rows() as u64;
        self.filtered_rows += rows.rejections.count;
        self.nulled_rows += rows.nulled_rows();
        if self.first_rejection.is_none() {
            self.first_rejection = rows.rejections.first.clone();
        }
    }

    pub fn to_json(&self, outcome: Result<(), BeginError>, started: Instant) -> Value {
        let (status, existing) = match &outcome {
            Ok(()) => ("Success", None),
            Err(BeginError::Finished { .. }) => ("Label Already Exists", Some("FINISHED")),
            Err(BeginError::Running { .. }) => ("Label Already Exists", Some("RUNNING")),
            Err(BeginError::Other(error)) if error.kind == ErrorKind::OutcomeUnknown => ("Outcome Unknown", None),
            Err(BeginError::Other(_)) => ("Fail", None),
        };
        let outcome = outcome.map_err(Error::from);
        let message = outcome.as_ref().map_or_else(|error| error.message.as_str(), |()| "OK");
        let milliseconds = |time: Duration| time.as_millis() as u64;
        let loaded = |rows: u64| if outcome.is_ok() { rows } else { 0 };
        let mut reply = json!({
            "TxnId": self.txn.map_or(-1, |txn| txn.0 as i64),
            "Label": self.label,
            "Status": status,
            "Message": message,
            "TwoPhaseCommit": "false",
            "NumberTotalRows": self.good_rows + self.filtered_rows,
            "NumberLoadedRows": loaded(self.good_rows),
            "NumberFilteredRows": self.filtered_rows,
            "NumberUnselectedRows": 0,
            "NumberNulledRows": loaded(self.nulled_rows),
            "LoadBytes": self.bytes,
            "LoadTimeMs": milliseconds(started.elapsed()),
            "BeginTxnTimeMs": milliseconds(self.begin_time),
            "StreamLoadPlanTimeMs": 0,
            "StreamLoadPutTimeMs": 0,
            "ReceiveDataTimeMs": milliseconds(self.read_time),
            "ReadDataTimeMs": milliseconds(self.read_time),
            "WriteDataTimeMs": milliseconds(self.write_time),
            "CommitAndPublishTimeMs": milliseconds(self.commit_time),
        });
        if let Some(existing) = existing {
            reply["ExistingJobStatus"] = existing.into();
        }
        if let Some(rejection) = &self.first_rejection {
            reply["FirstErrorMsg"] = rejection.message.as_str().into();
        }
        reply
    }
}
