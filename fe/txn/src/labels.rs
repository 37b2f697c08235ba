//! Decides what a load's label allows. A label commits at most once, so a client may retry for ever.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use staffa_catalog::Catalog;
use staffa_common::ids::{DatabaseId, TxnId};
use staffa_common::{Error, ErrorKind, Result};

const MAX_LABEL_BYTES: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LabelState {
    /// Never used, or used by a load that failed.
    Unknown,
    Running(TxnId),
    Committed(TxnId),
}

#[derive(Debug)]
pub enum BeginError {
    /// The label's rows are already loaded.
    Finished {
        label: String,
        txn: TxnId,
    },
    Running {
        label: String,
        txn: TxnId,
    },
    Other(Error),
}

impl From<Error> for BeginError {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<BeginError> for Error {
    fn from(error: BeginError) -> Self {
        let (label, txn, status) = match error {
            BeginError::Finished { label, txn } => (label, txn, "VISIBLE"),
            BeginError::Running { label, txn } => (label, txn, "PREPARE"),
            BeginError::Other(error) => return error,
        };
        // Connectors parse this wording.
        let message = format!("Label [{label}] has already been used, relate to txn [{txn}], status [{status}].");
        Self::new(ErrorKind::LabelExists, message)
    }
}

pub(crate) struct Labels {
    catalog: Arc<Catalog>,
    /// A generated label is this and the transaction id, so it needs no record. The cluster's id keeps a client from
    /// choosing such a label by chance.
    generated_prefix: String,
    running: Mutex<HashMap<(DatabaseId, String), TxnId>>,
}

/// A running load's hold on its label.
pub(crate) struct Claim {
    labels: Arc<Labels>,
    pub database: DatabaseId,
    pub label: String,
    pub is_generated: bool,
}

impl Labels {
    pub fn new(catalog: Arc<Catalog>) -> Arc<Self> {
        let generated_prefix = format!("load_{:016x}_", catalog.cluster_id() as u64);
        Arc::new(Self { catalog, generated_prefix, running: Mutex::default() })
    }

    pub fn state(&self, database: DatabaseId, label: &str) -> Result<LabelState> {
        // A load lets go of its label only after it commits, so this order misses neither state.
        let running = self.running.lock().get(&(database, label.to_owned())).copied();
        let committed = self.committed(database, label)?;
        Ok(committed.map(LabelState::Committed).or(running.map(LabelState::Running)).unwrap_or(LabelState::Unknown))
    }

    pub fn claim(
        self: &Arc<Self>,
        database: DatabaseId,
        label: Option<String>,
        txn: TxnId,
    ) -> Result<Claim, BeginError> {
        let is_generated = label.is_none();
        let label = label.unwrap_or_else(|| format!("{}{txn}", self.generated_prefix));
        check_spelling(&label)?;
        let holder = *self.running.lock().entry((database, label.clone())).or_insert(txn);
        let claim =
            (holder == txn).then(|| Claim { labels: self.clone(), database, label: label.clone(), is_generated });
        if !is_generated && let Some(txn) = self.committed(database, &label)? {
            return Err(BeginError::Finished { label, txn });
        }
        claim.ok_or(BeginError::Running { label, txn: holder })
    }

    fn committed(&self, database: DatabaseId, label: &str) -> Result<Option<TxnId>> {
        let generated = label.strip_prefix(&self.generated_prefix).and_then(|txn| txn.parse().ok()).map(TxnId);
        match generated.filter(|&txn| self.catalog.current().is_committed(txn)) {
            Some(txn) => Ok(Some(txn)),
            None => self.catalog.label(database, label),
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.labels.running.lock().remove(&(self.database, std::mem::take(&mut self.label)));
    }
}

fn check_spelling(label: &str) -> Result<()> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_:".contains(&byte);
    if (1..=MAX_LABEL_BYTES).contains(&label.len()) && label.bytes().all(is_allowed) {
        return Ok(());
    }
    Err(Error::invalid(format!("label '{label:.200}' must be 1 to {MAX_LABEL_BYTES} letters, digits, '-', '_' or ':'")))
}
