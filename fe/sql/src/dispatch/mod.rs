//! Sends a query's programs to the backends that hold its tables, and again to other replicas if one fails.

mod assignment;
mod exchanges;
mod partial;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::array::RecordBatch;
use futures::future::{join_all, try_join_all};
use parking_lot::Mutex;
use staffa_catalog::Snapshot;
use staffa_catalog::state::Table;
use staffa_common::ids::{NodeId, TableId};
use staffa_common::{ErrorKind, Result};
use staffa_exec::{
    Answer, Backends, Execution, Failure, Fragment, Inquiry, Profile, Program, Question, Reach, Share, TableSnapshot,
    run_fragments, wait,
};
use staffa_rpc::Network;
use staffa_txn::Writer;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

pub use self::assignment::in_turn;
use self::assignment::{Assignment, Need};
use self::exchanges::with_exchanges;

/// How many backends may fail under one query.
const MAX_FAILURES: usize = 5;

pub struct Dispatcher {
    pub network: Arc<Network>,
    pub writer: Arc<Writer>,
    pub runtime: Handle,
    pub snapshot: Snapshot,
    pub cancellation: CancellationToken,
    /// A query that reads fewer rows goes whole to one backend, if one has them all.
    pub spread_from_rows: u64,
    /// The backends that have failed under this query, and how.
    pub failures: Mutex<Vec<(NodeId, ErrorKind)>>,
    pub can_restart: AtomicBool,
}

/// The table, with the manifests of `buckets`.
pub fn table_snapshot(table: &Table, buckets: impl IntoIterator<Item = (usize, Share)>) -> TableSnapshot {
    TableSnapshot {
        schema: table.definition.schema.clone(),
        partitioning: table.definition.partitioning.clone(),
        partitions: table.partitions.clone(),
        distribution: table.definition.distribution.clone(),
        buckets: table.shards.len(),
        shards: buckets
            .into_iter()
            .map(|(bucket, share)| (bucket, share, table.shards[bucket].manifest.clone()))
            .collect(),
    }
}

/// A failure before any row has gone on.
fn early(failure: impl Into<Failure>) -> (Failure, bool) {
    (failure.into(), true)
}

impl Backends for Dispatcher {
    fn run(
        &self,
        program: &Program,
        execution: &Execution,
        emit: &mut dyn FnMut(RecordBatch) -> Result<()>,
    ) -> Result<Vec<String>> {
        self.with_retries(&self.needs(program), |assignment| {
            let spread = with_exchanges(program, assignment, &self.snapshot);
            let (program, fragments) = (spread.as_ref().unwrap_or(program), self.fragments(assignment));
            let (profile, mut has_rows) = (execution.profile.as_ref().map(|_| Profile::default()), false);
            let emit = &mut |batch| {
                has_rows = true;
                emit(batch)
            };
            run_fragments(&self.network, &self.runtime, program, fragments, execution, profile.as_ref(), emit)
                .map_err(|failure| (failure, !has_rows))?;
            let lines = profile.map(|profile| program.explain_fragment(execution, &profile, heading(assignment)));
            lines.unwrap_or(Ok(Vec::new())).map_err(early)
        })
    }

    fn can_restart(&self) -> bool {
        self.can_restart.swap(false, Relaxed)
    }

    fn explain(&self, program: &Program, execution: &Execution) -> Result<Vec<String>> {
        self.with_retries(&self.needs(program), |assignment| {
            let spread = with_exchanges(program, assignment, &self.snapshot);
            let program = spread.as_ref().unwrap_or(program);
            program.explain_fragment(execution, &Profile::default(), heading(assignment)).map_err(early)
        })
    }

    fn ask(&self, question: &Question) -> Result<Answer> {
        let mut need = match question {
            Question::Rows(slots, scan) | Question::Skipping(slots, scan) => {
                let table = &self.snapshot.tables[&scan.table];
                Need::of(table, &[Reach::of(scan, slots, &table_snapshot(table, []))])
            }
            Question::Distinct(table, _) => Need::whole(&self.snapshot.tables[table]),
        };
        need.may_share = false;
        self.with_retries(&[need], |assignment| {
            let ask = async |Fragment { node, tables }| {
                let answer = self.network.call(node, Inquiry { question: question.clone(), tables }).await;
                answer.map_err(|error| early(Failure::on(node, error.into())))
            };
            let answers =
                wait(&self.runtime, &self.cancellation, try_join_all(self.fragments(assignment).into_iter().map(ask)))
                    .map_err(early)??;
            let mut all = Answer::default();
            answers.iter().for_each(|answer| all.add(answer));
            Ok(all)
        })
    }
}

fn heading(assignment: &Assignment) -> String {
    match assignment.nodes.len() {
        1 => "On 1 backend".to_owned(),
        nodes => format!("On {nodes} backends"),
    }
}

impl Dispatcher {
    fn needs(&self, program: &Program) -> Vec<Need<'_>> {
        let mut reaches: BTreeMap<TableId, Vec<Reach>> = BTreeMap::new();
        for scan in program.scans() {
            let table = table_snapshot(&self.snapshot.tables[&scan.table], []);
            reaches.entry(scan.table).or_default().push(Reach::of(scan, &program.slots, &table));
        }
        reaches.iter().map(|(table, reaches)| Need::of(&self.snapshot.tables[table], reaches)).collect()
    }

    fn fragments(&self, assignment: &Assignment) -> Vec<Fragment> {
        let fragment = |(place, &node): (usize, &NodeId)| {
            let share = |&table: &TableId| {
                (table, table_snapshot(&self.snapshot.tables[&table], assignment.buckets(table, place)))
            };
            Fragment { node, tables: assignment.tables().map(share).collect() }
        };
        assignment.nodes.iter().enumerate().map(fragment).collect()
    }

    /// `attempt` also says whether it could be made again, which it cannot once rows have gone on.
    fn with_retries<T>(
        &self,
        needs: &[Need],
        mut attempt: impl FnMut(&Assignment) -> Result<T, (Failure, bool)>,
    ) -> Result<T> {
        loop {
            let failures = self.failures.lock().clone();
            let fault_of = |node| failures.iter().find(|(failed, _)| *failed == node).map(|(_, kind)| *kind);
            let distrust = |node| {
                let is_failing = fault_of(node).is_some() || self.network.is_down(node);
                2 * usize::from(is_failing) + usize::from(!self.snapshot.is_live_backend(node))
            };
            let assignment =
                Assignment::choose(needs, &self.snapshot, self.network.node(), self.spread_from_rows, distrust)?;
            // A replica that is behind, or has failed, is chosen only for want of a better. It may be able to mend.
            let doubtful = assignment
                .shards(&self.snapshot)
                .filter(|(node, shard)| !shard.is_current(*node) || fault_of(*node).is_some());
            let mend = |(node, shard)| self.writer.mend(node, shard, fault_of(node) == Some(ErrorKind::Corrupt));
            let mends: Vec<_> = doubtful.map(mend).collect();
            if !mends.is_empty() {
                wait(&self.runtime, &self.cancellation, join_all(mends))?;
            }
            let (error, node, can_repeat) = match attempt(&assignment) {
                Ok(answer) => return Ok(answer),
                Err((Failure { error, node: None }, _)) => return Err(error),
                Err((Failure { error, node: Some(node) }, can_repeat)) => (error, node, can_repeat),
            };
            tracing::debug!("a query failed on backend {node}: {error}");
            // A second failure on one node shows that some shard has no other replica left.
            if failures.len() >= MAX_FAILURES || fault_of(node).is_some() {
                return Err(error.at("no replica can serve the query"));
            }
            self.mend_later(node, error.kind == ErrorKind::Corrupt, &assignment);
            self.failures.lock().push((node, error.kind));
            if !can_repeat {
                self.can_restart.store(true, Relaxed);
                return Err(error);
            }
        }
    }

    /// The query goes on elsewhere, but what it found should not wait for the scrub.
    fn mend_later(&self, node: NodeId, is_damaged: bool, assignment: &Assignment) {
        let shards: Vec<_> =
            assignment.shards(&self.snapshot).filter(|(own, _)| *own == node).map(|(_, shard)| shard.clone()).collect();
        let (writer, pin) = (self.writer.clone(), self.snapshot.clone());
        self.network.spawn(async move {
            for shard in &shards {
                if writer.mend(node, shard, is_damaged).await.is_err() {
                    break;
                }
            }
            drop(pin);
        });
    }
}
