//! Sends a query's programs to the backends that hold its tables, and again to other replicas if one fails.

mod assignment;
mod exchanges;
mod partial;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::future::{join_all, try_join_all};
use staffa_catalog::Snapshot;
use staffa_catalog::state::Table;
use staffa_common::ids::{NodeId, TableId};
use staffa_common::{Error, Result};
use staffa_exec::{
    Answer, Backends, Execution, Failure, Fragment, Inquiry, Profile, Program, Question, Reach, TableSnapshot,
    cancelled, run_fragments,
};
use staffa_rpc::Network;
use staffa_txn::Writer;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

pub use self::assignment::stored_rows;
use self::assignment::{Assignment, Need};
use self::exchanges::with_exchanges;

/// Each attempt leaves out one more backend, or follows a repair.
const MAX_ATTEMPTS: usize = 6;

pub struct Dispatcher {
    pub network: Arc<Network>,
    pub writer: Arc<Writer>,
    pub runtime: Handle,
    pub snapshot: Snapshot,
    pub cancellation: CancellationToken,
    /// A query that reads fewer rows goes whole to one backend, if one has them all.
    pub spread_from_rows: u64,
}

/// The table, with the manifests of `buckets`.
pub fn table_snapshot(table: &Table, buckets: impl IntoIterator<Item = usize>) -> TableSnapshot {
    TableSnapshot {
        schema: table.definition.schema.clone(),
        partitioning: table.definition.partitioning.clone(),
        partitions: table.partitions.clone(),
        distribution: table.definition.distribution.clone(),
        buckets: table.shards.len(),
        shards: buckets.into_iter().map(|bucket| (bucket, table.shards[bucket].manifest.clone())).collect(),
    }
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
            let (program, profile) =
                (spread.as_ref().unwrap_or(program), execution.profile.as_ref().map(|_| Profile::default()));
            let (fragments, mut has_rows) = (self.fragments(assignment), false);
            let outcome = run_fragments(
                &self.network,
                &self.runtime,
                program,
                fragments,
                execution,
                profile.as_ref(),
                &mut |batch| {
                    has_rows = true;
                    emit(batch)
                },
            );
            // Rows that have gone on cannot be taken back.
            outcome.map_err(|failure| if has_rows { failure.error.into() } else { failure })?;
            let lines = profile.map(|profile| program.explain_fragment(execution, &profile, heading(assignment)));
            Ok(lines.transpose()?.unwrap_or_default())
        })
    }

    fn explain(&self, program: &Program, execution: &Execution) -> Result<Vec<String>> {
        self.with_retries(&self.needs(program), |assignment| {
            let spread = with_exchanges(program, assignment, &self.snapshot);
            Ok(spread.as_ref().unwrap_or(program).explain_fragment(
                execution,
                &Profile::default(),
                heading(assignment),
            )?)
        })
    }

    fn ask(&self, question: &Question) -> Result<Answer> {
        let needs = match question {
            Question::Rows(slots, scan) | Question::Skipping(slots, scan) => {
                let table = &self.snapshot.tables[&scan.table];
                vec![Need::of(table, &[Reach::of(scan, slots, &table_snapshot(table, []))])]
            }
            Question::Distinct(table, _) => vec![Need::whole(&self.snapshot.tables[table])],
        };
        self.with_retries(&needs, |assignment| {
            let ask = async |Fragment { node, tables }| {
                let answer = self.network.call(node, Inquiry { question: question.clone(), tables }).await;
                answer.map_err(|error| Failure::on(node, error.into()))
            };
            let answers = self.wait(try_join_all(self.fragments(assignment).into_iter().map(ask)))??;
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

    fn wait<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        self.runtime.block_on(self.cancellation.run_until_cancelled(work)).ok_or_else(cancelled)
    }

    fn with_retries<T>(&self, needs: &[Need], mut attempt: impl FnMut(&Assignment) -> Result<T, Failure>) -> Result<T> {
        let mut failures: Vec<(NodeId, Error)> = Vec::new();
        loop {
            let distrust = |node| {
                let is_alive = self.snapshot.backends.get(&node).is_some_and(|backend| backend.is_alive);
                let times_failed = failures.iter().filter(|(failed, _)| *failed == node).count();
                2 * times_failed + 2 * usize::from(self.network.is_down(node)) + usize::from(!is_alive)
            };
            let assignment =
                Assignment::choose(needs, &self.snapshot, self.network.node(), self.spread_from_rows, distrust)?;
            // A replica that is behind, or has failed, is chosen only for want of a better. It may be able to mend.
            let doubtful = assignment
                .shards(&self.snapshot)
                .filter(|(node, shard)| !shard.is_current(*node) || failures.iter().any(|(failed, _)| failed == node));
            let mends: Vec<_> = doubtful.map(|(node, shard)| self.writer.mend(node, shard)).collect();
            if !mends.is_empty() {
                self.wait(join_all(mends))?;
            }
            match attempt(&assignment) {
                Ok(answer) => return Ok(answer),
                Err(Failure { error, node: None }) => return Err(error),
                Err(Failure { error, node: Some(node) }) => {
                    tracing::debug!("a query failed on backend {node}: {error}");
                    // A second failure on one node shows that some shard has no other replica left.
                    if failures.len() + 1 == MAX_ATTEMPTS || failures.iter().any(|(failed, _)| *failed == node) {
                        return Err(error.at("no replica can serve the query"));
                    }
                    self.mend_later(node, &assignment);
                    failures.push((node, error));
                }
            }
        }
    }

    /// The query goes on elsewhere, but what it found should not wait for the scrub.
    fn mend_later(&self, node: NodeId, assignment: &Assignment) {
        let shards: Vec<_> =
            assignment.shards(&self.snapshot).filter(|(own, _)| *own == node).map(|(_, shard)| shard.clone()).collect();
        let (writer, pin) = (self.writer.clone(), self.snapshot.clone());
        self.network.spawn(async move {
            for shard in &shards {
                if writer.mend(node, shard).await.is_err() {
                    break;
                }
            }
            drop(pin);
        });
    }
}
