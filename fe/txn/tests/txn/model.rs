//! Random histories against the oracle: on a sound disk, on one that fails and loses power, and on three replicas.
//!
//! `STAFFA_SEEDS=100..5000` runs other seeds. A seed fixes the history, though not when background jobs run.

use std::ops::Range;

use futures::FutureExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use staffa_catalog::ddl::NewTable;
use staffa_catalog::{Ddl, Snapshot};
use staffa_common::ids::ColumnId;
use staffa_common::partition::{Distribution, Partitioning};
use staffa_common::schema::{Fold, KeyModel};
use staffa_common::{DataType, ErrorKind, Result, Value};
use staffa_storage::Change;
use staffa_txn::{LabelState, LoadOptions, WriterOptions};

use crate::cluster::{Cluster, Disks, quiet, tiny};
use crate::oracle::Oracle;
use crate::tables::{NULL, Row, ids, int, partitioned, range, rows_of, schema, sorted};

const COLUMN_TYPES: [DataType; 9] = [
    DataType::Int,
    DataType::BigInt,
    DataType::Varchar(40),
    DataType::Int,
    DataType::BigInt,
    DataType::Varchar(40),
    DataType::LargeInt,
    DataType::Double,
    DataType::Boolean,
];
const FOLDS: [Fold; 6] = [Fold::Max, Fold::Sum, Fold::Min, Fold::ReplaceIfNotNull, Fold::Sum, Fold::Replace];
/// The models, each with whether it has a sequence column. Seeds take them in turn.
const MODELS: [(KeyModel, bool); 6] = [
    (KeyModel::Duplicate, false),
    (KeyModel::Aggregate, false),
    (KeyModel::Unique, false),
    (KeyModel::Unique, true),
    (KeyModel::Primary, false),
    (KeyModel::Primary, true),
];

fn random_table(seed: u64, random: &mut StdRng) -> NewTable {
    let (model, has_sequence) = MODELS[seed as usize % MODELS.len()];
    let mut schema = schema(model, 3, &COLUMN_TYPES);
    schema.sequence = has_sequence.then_some(ColumnId(3));
    schema.sort_key = ids([&[0, 1, 2][..], &[0, 1, 2], &[0], &[5, 4], &[6, 7, 2], &[]].choose(random).unwrap());
    if model == KeyModel::Aggregate {
        schema.columns[3..].iter_mut().zip(FOLDS).for_each(|(column, fold)| column.fold = Some(fold));
    }
    let columns = ids(&[0]);
    let (partitioning, partitions) = match random.random_range(0..3) {
        0 => (Partitioning::None, Vec::new()),
        1 => (Partitioning::List { columns, automatic: true }, Vec::new()),
        _ => {
            let halves = vec![range("low", None, Some(int(1))), range("high", Some(int(1)), None)];
            (Partitioning::Range { columns, automatic: None }, halves)
        }
    };
    let is_random = model == KeyModel::Duplicate && random.random();
    let distribution = if is_random { Distribution::Random } else { Distribution::Hash(ids(&[1, 2])) };
    partitioned(schema, partitioning, partitions, distribution, random.random_range(1..=3))
}

struct History {
    random: StdRng,
    cluster: Cluster,
    oracle: Oracle,
    labels: u32,
    /// What the table holds if the statement under way commits, and its label if it has one.
    attempt: Option<(Oracle, Option<String>)>,
    /// An earlier snapshot and its rows.
    earlier: Option<(Snapshot, Vec<Row>)>,
}

impl History {
    async fn new(seed: u64, disks: Disks) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let table = random_table(seed, &mut random);
        let oracle = Oracle::new(table.definition.schema.clone());
        let lazy = WriterOptions { flush_commits: quiet().flush_commits, flush_age: quiet().flush_age, ..tiny() };
        let cluster = Cluster::on(disks, table, if random.random() { lazy } else { tiny() }).await;
        Self { random, cluster, oracle, labels: 0, attempt: None, earlier: None }
    }

    fn random_rows(&mut self) -> Vec<Row> {
        let count = *[0, 1, 1, 2, 5, 9, 30, 110].choose(&mut self.random).unwrap();
        let has_null_keys = self.cluster.table().definition.schema.model != KeyModel::Primary;
        let random = &mut self.random;
        let first_key = random.random_range(-12..8);
        let row = |_| {
            let mut text =
                |limit| Value::text(["", "a", "a text that is too long to be inline"][random.random_range(0..limit)]);
            let (key_text, text) = (text(3), text(3));
            let row = [
                int(random.random_range(0..3)),
                int(first_key + random.random_range(0..6)),
                key_text,
                int(random.random_range(0..6)),
                int(random.random_range(-50..50)),
                text,
                int(random.random_range(-2..3i128) << random.random_range(0..120)),
                Value::Float(f64::from(random.random_range(-40..40)) / 4.0),
                int(random.random_range(0..2)),
            ];
            let mut may_be_null = (0..).map(|place| place >= 3 || has_null_keys);
            row.map(|value| if may_be_null.next() == Some(true) && random.random_ratio(1, 8) { NULL } else { value })
                .to_vec()
        };
        (0..count).map(row).collect()
    }

    fn new_label(&mut self) -> Option<String> {
        self.labels += 1;
        Some(format!("label-{}", self.labels))
    }

    /// One partition or the whole table: its name, and a test for its rows.
    fn random_scope(&mut self) -> (Option<Vec<String>>, impl Fn(&Row) -> bool + use<>) {
        let partition = self.cluster.table().partitions.choose(&mut self.random).cloned();
        let partition = partition.filter(|_| self.random.random_ratio(2, 3));
        let names = partition.as_ref().map(|partition| vec![partition.name.clone()]);
        (names, move |row: &Row| partition.as_ref().is_none_or(|partition| partition.bounds.contains(&row[..1])))
    }

    async fn load(&mut self, overwrite: bool, commits: bool) -> Result<()> {
        let (mut after, label) = (self.oracle.clone(), self.new_label());
        let (partitions, in_scope) = self.random_scope();
        if overwrite {
            after.clear_where(&in_scope);
        }
        let partitions = partitions.filter(|_| overwrite);
        let is_keyed = self.cluster.table().definition.schema.model != KeyModel::Duplicate;
        let options = LoadOptions { label: label.clone(), partitions, overwrite, ..LoadOptions::default() };
        let mut load = self.cluster.begin(options).await?;
        for _ in 0..self.random.random_range(1..4) {
            let mut rows = self.random_rows();
            rows.retain(|row| !overwrite || in_scope(row));
            let (batch, deletes) = (self.cluster.batch(&rows), is_keyed && self.random.random_ratio(1, 4));
            if deletes { load.delete_keys(batch).await } else { load.write(batch).await }?;
            rows.into_iter().for_each(|row| after.write(row, deletes));
        }
        if commits {
            self.attempt = Some((after, label));
            load.commit().await?;
        }
        Ok(())
    }

    /// Deletes by place and may write rows too, as `UPDATE` does. Runs again in turn if a flush gets in its way.
    async fn delete_by_place(&mut self) -> Result<()> {
        let (divisor, column) = (self.random.random_range(2..5), self.random.random_range(3..5));
        let doomed = |row: &Row| row[column].as_int().is_some_and(|value| value % divisor == 0);
        let rows = if self.random.random() { self.random_rows() } else { Vec::new() };
        let (mut after, label) = (self.oracle.clone(), self.new_label());
        after.delete_where(doomed);
        rows.iter().for_each(|row| after.write(row.clone(), false));
        self.attempt = Some((after, label.clone()));
        let begin = async || -> Result<_> {
            let mut load = self.cluster.delete_where(label.clone(), doomed).await?;
            load.write(self.cluster.batch(&rows)).await?;
            Ok(load)
        };
        match begin().await?.commit().await {
            Err(error) if error.kind == ErrorKind::Conflict => {
                let turn = self.cluster.writer.turn(self.cluster.table().id).await.unwrap();
                begin().await?.commit_in_turn(&turn).await
            }
            outcome => outcome,
        }
    }

    async fn truncate(&mut self) -> Result<()> {
        let (partitions, in_scope) = self.random_scope();
        let mut after = self.oracle.clone();
        after.clear_where(in_scope);
        self.attempt = Some((after, None));
        self.cluster.catalog.alter(Ddl::Truncate { table: self.cluster.table().id, partitions }).await
    }

    async fn step(&mut self) -> Result<()> {
        match self.random.random_range(0..20) {
            0..=10 => self.load(false, true).await?,
            11 => self.load(false, false).await?,
            12 => self.load(true, true).await?,
            13..=16 => self.delete_by_place().await?,
            17 => self.truncate().await?,
            _ => self.cluster.writer.compact(self.cluster.table().id).await?,
        }
        if let Some((after, _)) = self.attempt.take() {
            self.oracle = after;
        }
        // Some commits go unread, so that several are resolved at once.
        if self.random.random_ratio(2, 3) { self.check().await } else { Ok(()) }
    }

    async fn check(&mut self) -> Result<()> {
        let snapshot = self.cluster.catalog.snapshot().await?;
        let rows = sorted(self.cluster.scan_any(&snapshot).await?.into_iter().map(|(_, row)| row).collect());
        assert_eq!(rows, self.oracle.rows());
        if self.random.random_ratio(1, 3)
            && let Some((earlier, earlier_rows)) = self.earlier.replace((snapshot.clone(), rows.clone()))
            && self.cluster.storages.len() == 1
        {
            assert_eq!(self.cluster.rows_at(&earlier, 0)?, earlier_rows, "an old snapshot changed");
            self.check_changes(&earlier, earlier_rows, &snapshot, &rows)?;
        }
        Ok(())
    }

    fn check_changes(&self, from: &Snapshot, mut rows: Vec<Row>, to: &Snapshot, expected: &[Row]) -> Result<()> {
        let (from, to) = (from.table("db", "t")?, to.table("db", "t")?);
        for (old, new) in from.shards.iter().zip(&to.shards) {
            let mut removed = Vec::new();
            for change in self.cluster.storages[0].changes(&old.manifest, &new.manifest, &to.definition.schema)? {
                match change? {
                    Change::Removed(_, batch) => removed.extend(rows_of(&batch)),
                    Change::Added(_, batch) => {
                        assert!(rows_of(&batch).iter().all(|row| !removed.contains(row)), "a row only moved");
                        rows.extend(rows_of(&batch));
                    }
                }
            }
            for row in removed {
                rows.swap_remove(rows.iter().position(|held| *held == row).expect("a removed row was never there"));
            }
        }
        assert_eq!(sorted(rows), expected, "the old view and the changes do not make the new view");
        Ok(())
    }

    /// Learns from its label whether the statement that failed committed, and checks that the rows agree.
    async fn settle(&mut self, kind: ErrorKind) {
        if let Some((after, label)) = self.attempt.take() {
            let committed = match label {
                Some(label) => self.cluster.writer.label_state("db", &label).await.unwrap() != LabelState::Unknown,
                // A truncate may drop only tombstones, so its rows cannot tell. Emptying the table settles it.
                None => return self.settle_truncate(after).await,
            };
            assert!(!committed || kind == ErrorKind::OutcomeUnknown, "a load that reported {kind:?} committed");
            if committed {
                self.oracle = after;
            }
        }
        self.check().await.unwrap();
    }

    async fn settle_truncate(&mut self, after: Oracle) {
        assert!([self.oracle.rows(), after.rows()].contains(&self.cluster.rows()), "a truncate applied in part");
        self.cluster.catalog.alter(Ddl::Truncate { table: self.cluster.table().id, partitions: None }).await.unwrap();
        self.oracle.clear_where(|_| true);
    }

    /// Cuts the power, and may do so again while the node recovers.
    async fn crash(&mut self) {
        self.earlier = None;
        self.cluster.cut_power(self.random.random()).await;
        let (disks, options) = (self.cluster.disks.clone(), self.cluster.options.clone());
        if self.random.random_ratio(1, 3) {
            disks.0[0].fail_from(self.random.random_range(0..60));
            if let Ok(cluster) = Cluster::open(disks.clone(), options.clone()).await {
                cluster.stop().await;
            }
            disks.0.iter().for_each(|disk| disk.crash(self.random.random()));
        }
        self.cluster = Cluster::open(disks, options).await.unwrap();
    }

    async fn finish(mut self) {
        self.earlier = None;
        self.cluster.compact().await;
        self.check().await.unwrap();
        self.earlier = None;
        self.cluster.assert_no_stray_files().await;
        self.cluster.stop().await;
    }
}

async fn for_each_seed(default: Range<u64>, run: impl AsyncFn(u64)) {
    let chosen = std::env::var("STAFFA_SEEDS").ok().map(|seeds| {
        let (first, end) = seeds.split_once("..").expect("STAFFA_SEEDS is a range such as 100..200");
        first.parse().unwrap()..end.parse().unwrap()
    });
    for seed in chosen.unwrap_or(default) {
        let outcome = std::panic::AssertUnwindSafe(run(seed)).catch_unwind().await;
        assert!(outcome.is_ok(), "seed {seed} failed; run it with STAFFA_SEEDS={seed}..{}", seed + 1);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn random_histories_agree_with_the_oracle() {
    for_each_seed(0..12, async |seed| {
        let mut history = History::new(seed, Disks::shared()).await;
        for _ in 0..30 {
            history.step().await.unwrap();
            if history.random.random_ratio(1, 15) {
                history.earlier = None;
                history.cluster.restart().await;
            }
        }
        history.finish().await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn loads_are_whole_or_absent_when_the_disk_fails_and_loses_power() {
    for_each_seed(0..12, async |seed| {
        let mut history = History::new(seed, Disks::shared()).await;
        let disk = history.cluster.disks.0[0].clone();
        for _ in 0..6 {
            let nth = history.random.random_range(0..1 << history.random.clone().random_range(3..10));
            let fails_once = history.random.random();
            if fails_once {
                disk.fail_call(nth)
            } else {
                disk.fail_from(nth)
            }
            let mut failure = None;
            for _ in 0..5 {
                if let Err(error) = history.step().await {
                    assert!(disk.has_failed(), "a step failed on a sound disk: {error}");
                    failure = Some(error.kind);
                    break;
                }
            }
            // A fault in storage must not need a restart. One in the catalog stops it.
            disk.heal();
            let goes_on = fails_once && history.cluster.catalog.forget(Vec::new()).await.is_ok();
            if !goes_on || history.random.random() {
                history.crash().await;
            }
            history.settle(failure.unwrap_or(ErrorKind::Io)).await;
        }
        history.crash().await;
        history.finish().await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn three_replicas_agree_while_one_at_a_time_fails() {
    for_each_seed(0..6, async |seed| {
        let mut history = History::new(seed, Disks::apart(3)).await;
        for _ in 0..4 {
            let disk = history.cluster.disks.0[history.random.random_range(1..=3)].clone();
            disk.fail_from(history.random.random_range(0..40));
            for _ in 0..5 {
                history.step().await.unwrap();
            }
            disk.heal();
            if history.random.random_ratio(1, 3) {
                history.crash().await;
            }
            // No job that saw the failure outlives a restart, so every gap is filled before the next replica fails.
            history.cluster.restart().await;
            history.earlier = None;
            let (cluster, snapshot) = (&history.cluster, history.cluster.catalog.current());
            for backend in 0..3 {
                cluster.mend(&snapshot, backend).await.unwrap();
                assert_eq!(cluster.rows_at(&snapshot, backend).unwrap(), history.oracle.rows());
                assert_eq!(cluster.scan(&snapshot, backend).unwrap(), cluster.scan(&snapshot, 0).unwrap());
            }
        }
        history.finish().await;
    })
    .await;
}
