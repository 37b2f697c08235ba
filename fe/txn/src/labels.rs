//! Decides what a load's label allows. A label commits at most once, so a client may retry for ever.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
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
    Prepared(TxnId),
    Committed(TxnId),
}

#[derive(Clone, Debug)]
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
    Prepared {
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
            BeginError::Prepared { label, txn } => (label, txn, "PRECOMMITTED"),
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

/// A running load's hold on its label. It lapses when the catalog ends the transaction.
pub(crate) struct Claim {
    labels: Arc<Labels>,
    txn: TxnId,
    pub database: DatabaseId,
    pub label: String,
    pub is_generated: bool,
}

impl Labels {
    pub fn new(catalog: Arc<Catalog>) -> Arc<Self> {
        let generated_prefix = format!("load_{:016x}_", catalog.cluster_id() as u64);
        let labels = Arc::new(Self { catalog, generated_prefix, running: Mutex::default() });
        let answering = Arc::downgrade(&labels);
        labels.catalog.answer_running(move |database, label| answering.upgrade()?.running_here(database, label));
        labels
    }

    pub async fn state(&self, database: DatabaseId, label: &str) -> Result<LabelState> {
        // A load lets go of its label only after it commits or is prepared, so this order misses no state.
        let running = match self.running_here(database, label.to_owned()) {
            None => self.catalog.running_elsewhere(database, label).await,
            here => here,
        };
        if let Some(txn) = self.catalog.snapshot().await?.prepared_under(database, label) {
            return Ok(LabelState::Prepared(txn));
        }
        let running = running.filter(|&txn| self.is_live(txn));
        let committed = self.committed(database, label, running.is_some()).await?;
        Ok(committed.map(LabelState::Committed).or(running.map(LabelState::Running)).unwrap_or(LabelState::Unknown))
    }

    pub async fn claim(
        self: &Arc<Self>,
        database: DatabaseId,
        label: Option<String>,
        txn: TxnId,
    ) -> Result<Claim, BeginError> {
        let is_generated = label.is_none();
        let label = label.unwrap_or_else(|| format!("{}{txn}", self.generated_prefix));
        check_spelling(&label)?;
        let mut holder = *self
            .running
            .lock()
            .entry((database, label.clone()))
            .and_modify(|holder| *holder = if self.is_live(*holder) { *holder } else { txn })
            .or_insert(txn);
        let claim =
            (holder == txn).then(|| Claim { labels: self.clone(), txn, database, label: label.clone(), is_generated });
        if !is_generated {
            // Of two loads that see each other, the one with the lower id goes on. At most one of them can commit.
            let other = self.catalog.running_elsewhere(database, &label).await.filter(|&other| self.is_live(other));
            holder = other.map_or(holder, |other| other.min(holder));
            if let Some(txn) = self.committed(database, &label, holder != txn).await? {
                return Err(BeginError::Finished { label, txn });
            }
            if let Some(txn) = self.catalog.current().prepared_under(database, &label) {
                return Err(BeginError::Prepared { label, txn });
            }
        }
        claim.filter(|_| holder == txn).ok_or(BeginError::Running { label, txn: holder })
    }

    fn running_here(&self, database: DatabaseId, label: String) -> Option<TxnId> {
        let holder = self.running.lock().get(&(database, label)).copied();
        holder.filter(|&txn| self.is_live(txn))
    }

    fn is_live(&self, txn: TxnId) -> bool {
        !self.catalog.current().has_ended(txn)
    }

    async fn committed(&self, database: DatabaseId, label: &str, is_running: bool) -> Result<Option<TxnId>> {
        let generated = label.strip_prefix(&self.generated_prefix).and_then(|txn| txn.parse().ok()).map(TxnId);
        if let Some(txn) = generated.filter(|&txn| !is_running && !self.catalog.current().has_ended(txn)) {
            // Its commit may still be on its way, and would leave no record to stop a retry. So it is settled first.
            // A refusal means that it has ended, or never began.
            if let Err(error) = self.catalog.abort(txn, Vec::new()).await
                && !matches!(error.kind, ErrorKind::Conflict | ErrorKind::Invalid)
            {
                return Err(Error::new(
                    ErrorKind::Unavailable,
                    error.at(format_args!("cannot settle label '{label}'")),
                ));
            }
        }
        let recorded = self.catalog.label(database, label).await?;
        Ok(generated.filter(|&txn| self.catalog.current().is_committed(txn)).or(recorded))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut running = self.labels.running.lock();
        if let Entry::Occupied(held) = running.entry((self.database, std::mem::take(&mut self.label)))
            && *held.get() == self.txn
        {
            held.remove();
        }
    }
}

fn check_spelling(label: &str) -> Result<()> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_:".contains(&byte);
    if (1..=MAX_LABEL_BYTES).contains(&label.len()) && label.bytes().all(is_allowed) {
        return Ok(());
    }
    Err(Error::invalid(format!("label '{label:.200}' must be 1 to {MAX_LABEL_BYTES} letters, digits, '-', '_' or ':'")))
}
