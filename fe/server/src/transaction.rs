//! The writes between `BEGIN` and `COMMIT`.
//!
//! Inserted rows are staged at once. A write that reads its own table is only tried when it is sent. It runs again at the
//! commit, while other writers wait, so that no update is lost. If it then finds another number of rows, the commit fails.

use std::collections::BTreeMap;

use roaring::RoaringTreemap;
use staffa_catalog::Snapshot;
use staffa_common::ids::TableId;
use staffa_common::session::Outcome;
use staffa_common::{Error, ErrorKind, Result};
use staffa_sql::QueryContext;
use staffa_txn::{LoadOptions, Transaction};

use crate::frontend::Frontend;
use crate::processes::Running;
use crate::writes::Write;

#[derive(Default)]
pub struct OpenTransaction {
    pub read_only: bool,
    /// From the first write on.
    loads: Option<Transaction>,
    deferred: BTreeMap<TableId, Deferred>,
}

/// A table's writes, from the first that reads it on.
struct Deferred {
    /// They are all tried on this, so that a row has one address.
    snapshot: Snapshot,
    rows: Touched,
    /// Each with the number of rows that its client was told.
    writes: Vec<(Write, QueryContext, usize)>,
}

/// By address.
#[derive(Default)]
struct Touched {
    deleted: RoaringTreemap,
    updated: RoaringTreemap,
}

/// No snapshot has a transaction's rows until it commits.
fn unreadable() -> Error {
    Error::unsupported("reading rows that the open transaction has written")
}

impl Touched {
    /// `removed` has the rows that were deleted before the write, and those that it found.
    fn note(&mut self, write: &Write, removed: RoaringTreemap) -> Result<()> {
        if !removed.is_disjoint(&self.updated) {
            return Err(Error::unsupported("changing a row that the open transaction has updated"));
        }
        if write.assigned().next().is_some() {
            self.updated |= removed - &self.deleted
        } else {
            self.deleted = removed
        }
        Ok(())
    }
}

impl OpenTransaction {
    pub fn new(read_only: bool) -> Self {
        Self { read_only, ..Self::default() }
    }

    pub fn check_unwritten(&self, tables: &[TableId]) -> Result<()> {
        let is_written = |table: &TableId| self.loads.as_ref().is_some_and(|loads| loads.has_written(*table));
        if tables.iter().any(is_written) { Err(unreadable()) } else { Ok(()) }
    }

    pub async fn write(&mut self, write: Write, frontend: &Frontend, mut context: QueryContext) -> Result<Outcome> {
        if write.options.overwrite || write.options.label.is_some() {
            return Err(Error::unsupported("INSERT OVERWRITE or WITH LABEL between BEGIN and COMMIT"));
        }
        let table = context.snapshot.table(&write.database, &write.name)?.clone();
        let earlier = self.deferred.get(&table.id);
        // A later change can do without the earlier ones' rows if it would find the same rows among them.
        let is_blind = earlier.is_some_and(|earlier| write.is_blind_to(earlier.writes.iter().map(|(write, ..)| write)));
        if let Some(earlier) = earlier.filter(|_| is_blind) {
            context.snapshot = earlier.snapshot.clone();
        }
        let source = write.source(frontend, &context).await?;
        let is_deferred = earlier.is_some() || write.is_rewrite() || source.tables.contains(&table.id);
        self.check_unwritten(if is_blind { &[] } else { &source.tables[..] })?;
        let loads = match &mut self.loads {
            Some(loads) => loads,
            none => none
                .insert(frontend.writer.begin_transaction(context.snapshot.database(&write.database)?.id, None).await?),
        };
        let load = loads.load(&table, write.options.clone())?;
        if !is_deferred {
            let affected = write.write(source, load, &mut RoaringTreemap::new(), frontend, &context).await?;
            return Ok(Outcome::Done { affected_rows: affected as u64, info: String::new() });
        }
        let new = || Deferred { snapshot: context.snapshot.clone(), rows: Touched::default(), writes: Vec::new() };
        let deferred = self.deferred.entry(table.id).or_insert_with(new);
        let options = LoadOptions { reads_table: true, ..write.options.clone() };
        let mut trial = frontend.writer.begin(&context.snapshot, &write.database, &write.name, options).await?;
        let mut removed = deferred.rows.deleted.clone();
        let affected = write.write(source, &mut trial, &mut removed, frontend, &context).await?;
        deferred.rows.note(&write, removed)?;
        deferred.writes.push((write, context, affected));
        Ok(Outcome::Done { affected_rows: affected as u64, info: String::new() })
    }

    pub async fn commit(self, frontend: &Frontend, running: &Running) -> Result<()> {
        let Some(mut loads) = self.loads else { return Ok(()) };
        let run_deferred = async {
            for (id, Deferred { writes, .. }) in self.deferred {
                loads.take_turns(&[]).await?;
                let (snapshot, mut rows) = (frontend.catalog.snapshot().await?, Touched::default());
                let changed = || {
                    Error::new(
                        ErrorKind::Conflict,
                        "the transaction was rolled back, since another changed its rows first",
                    )
                };
                for (write, context, told) in writes {
                    let context = QueryContext {
                        snapshot: snapshot.clone(),
                        cancellation: running.cancellation.clone(),
                        ..context
                    };
                    let table = Some(snapshot.table(&write.database, &write.name)?)
                        .filter(|table| table.id == id)
                        .ok_or_else(changed)?;
                    let (load, mut removed) = (loads.load(table, write.options.clone())?, rows.deleted.clone());
                    load.depend_on(table);
                    let source = write.source(frontend, &context).await?;
                    if write.write(source, load, &mut removed, frontend, &context).await? != told {
                        return Err(changed());
                    }
                    rows.note(&write, removed).map_err(|_| changed())?;
                }
            }
            Ok(())
        };
        running.guard(run_deferred).await?;
        loads.interrupted_by(running.interruption()).commit().await
    }
}
