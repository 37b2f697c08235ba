//! What the sessions of a frontend share, and how fresh a catalog they get.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use staffa_catalog::{Catalog, Snapshot};
use staffa_cluster::Member;
use staffa_common::{Error, ErrorKind, Result};
use staffa_parser::sqlparser::ast::{Expr, SelectItem, SetExpr};
use staffa_parser::{Assignment, Parsed, Show, ShowSubject, Statement, Target};
use staffa_sql::Engine;
use staffa_streams::Streams;
use staffa_txn::Writer;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::admission::Queues;
use crate::ingestion;
use crate::processes::Processes;

/// How long a login, or a statement that needs no majority, waits for one.
const MAJORITY_PATIENCE: Duration = Duration::from_secs(2);

pub struct Frontend {
    pub catalog: Arc<Catalog>,
    pub member: Arc<Member>,
    pub writer: Arc<Writer>,
    pub engine: Arc<Engine>,
    pub streams: Arc<Streams>,
    pub processes: Arc<Processes>,
    pub queues: Arc<Queues>,
    /// Whether other machines can reach its ports.
    pub is_exposed: bool,
    /// False until the catalog here has the cluster's passwords.
    pub takes_logins: watch::Sender<bool>,
    /// Whether the latest login was checked against a catalog that may be behind.
    pub is_login_doubtful: AtomicBool,
}

impl Frontend {
    pub fn new(
        catalog: Arc<Catalog>,
        member: Arc<Member>,
        writer: Arc<Writer>,
        engine: Arc<Engine>,
        spool_dir: PathBuf,
        is_exposed: bool,
    ) -> Arc<Self> {
        let (processes, queues, takes_logins, is_login_doubtful) = Default::default();
        Arc::new(Self {
            streams: ingestion::streams(catalog.clone(), writer.clone(), engine.clone(), spool_dir),
            catalog,
            member,
            writer,
            engine,
            processes,
            queues,
            is_exposed,
            takes_logins,
            is_login_doubtful,
        })
    }

    /// Falls back on what this frontend has, so that an operator can log in to see why there is no majority.
    pub async fn snapshot_for_login(&self) -> Result<Snapshot> {
        if timeout(MAJORITY_PATIENCE, self.takes_logins.subscribe().wait_for(|takes| *takes)).await.is_err() {
            let joining = Error::new(ErrorKind::Unavailable, "this frontend is joining its cluster");
            return Err(self.member.health().err().unwrap_or(joining));
        }
        let confirmed = self.snapshot_unless(|| true).await?;
        self.is_login_doubtful.store(confirmed.is_none(), Relaxed);
        Ok(confirmed.unwrap_or_else(|| self.catalog.current()))
    }

    /// Gives `None` if no majority answers soon and the statement can do without one.
    pub async fn snapshot_unless(&self, can_do_without: impl FnOnce() -> bool) -> Result<Option<Snapshot>> {
        let mut confirmed = std::pin::pin!(self.catalog.snapshot());
        match timeout(MAJORITY_PATIENCE, &mut confirmed).await {
            Ok(Ok(snapshot)) => Ok(Some(snapshot)),
            _ if can_do_without() => Ok(None),
            Ok(Err(error)) => Err(error),
            Err(_) => confirmed.await.map(Some),
        }
    }
}

/// Listings of the members, and what drivers send as they connect.
pub fn needs_no_majority(parsed: &Parsed) -> bool {
    let sets_session = |Assignment { target, value }: &Assignment| {
        matches!((target, value), (Target::Session(_), Some(Expr::Value(_) | Expr::Identifier(_))))
    };
    let reads_session = |item: &SelectItem| match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => {
            matches!(Target::of(expr), Some(Target::Session(_)))
        }
        _ => false,
    };
    match &parsed.statement {
        _ if !parsed.settings.is_empty() => false,
        Statement::Show(Show { subject: ShowSubject::Frontends | ShowSubject::Backends, selection: None, .. }) => true,
        Statement::Set(assignments) => assignments.iter().all(sets_session),
        Statement::Query(query) => matches!(&*query.body, SetExpr::Select(select)
            if select.from.is_empty() && select.selection.is_none() && select.having.is_none()
                && select.projection.iter().all(reads_session)),
        _ => false,
    }
}
