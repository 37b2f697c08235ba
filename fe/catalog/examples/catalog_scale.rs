//! Drives a real catalog with simulated backends, and prints what it costs as it grows. `tools/catalog-scale` runs it.
//!
//! A tablet is one partition of one bucket, and each gets one segment. The backends exist only as catalog entries.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use rand::prelude::*;
use staffa_catalog::ddl::{NewPartition, NewTable};
use staffa_catalog::nodes::{NodeChange, NodeInfo};
use staffa_catalog::state::{Shard, Table, TableDefinition};
use staffa_catalog::*;
use staffa_common::clock::SystemClock;
use staffa_common::fs::DiskFileSystem;
use staffa_common::ids::{ColumnId, FileId, NodeId, TableId};
use staffa_common::manifest::{SegmentMeta, Step};
use staffa_common::partition::{Distribution, PartitionBounds, Partitioning};
use staffa_common::schema::{Column, KeyModel, TableSchema};
use staffa_common::{DataType, Error, Result, Value};
use staffa_rpc::{Network, Security};

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

const USAGE: &str = "give FOLDER BACKENDS TABLETS BUCKETS PARTITIONS COMMITS";
const WRITERS: usize = 32;

struct Shape {
    backends: usize,
    tablets: usize,
    buckets: usize,
    partitions: usize,
    /// How many commits are timed at each size, one at a time. Ten times as many are then timed together.
    commits: usize,
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (dir, numbers) = arguments.split_first().ok_or_else(|| Error::invalid(USAGE))?;
    let numbers: Option<Vec<usize>> =
        numbers.iter().map(|number| number.parse().ok().filter(|&number| number > 0)).collect();
    let Some(&[backends, tablets, buckets, partitions, commits]) = numbers.as_deref() else {
        return Err(Error::invalid(USAGE));
    };
    measure(Path::new(dir), &Shape { backends, tablets, buckets, partitions, commits }).await
}

async fn open(dir: &Path, options: CatalogOptions) -> Result<Arc<Catalog>> {
    let network = Network::new(NodeId(1), Some(1), Security::default());
    Catalog::open(Arc::new(DiskFileSystem), dir, Arc::new(SystemClock), network, 1, Origin::Found, options).await
}

async fn measure(dir: &Path, shape: &Shape) -> Result<()> {
    let catalog = open(dir, CatalogOptions::default()).await?;
    for number in 0..shape.backends as u64 {
        let info = NodeInfo { zone: format!("zone-{}", number % 3), ..NodeInfo::default() };
        catalog.change_nodes(NodeChange::AddBackend(NodeId(100_000_000_000 + number), info)).await?;
    }
    catalog.alter(Ddl::CreateDatabase { name: "scale".into() }).await?;
    println!("{} backends; tables of {} buckets and {} partitions", shape.backends, shape.buckets, shape.partitions);
    println!(
        "{:>9} {:>11} {:>10} {:>10} {:>10} {:>14} {:>14} {:>11}",
        "tablets", "resident MB", "median us", "p99 us", "max us", "together us", "together CPU", "checkpoints"
    );
    let (mut tables, per_table) = (Vec::new(), shape.buckets * shape.partitions);
    for tablets in [shape.tablets / 100, shape.tablets / 10, shape.tablets] {
        while tables.len() * per_table < tablets.max(1) {
            tables.push(add_table(&catalog, shape, tables.len()).await?);
        }
        print!("{:>9} {:>11}", tables.len() * per_table, memory_megabytes("VmRSS")?);
        time_commits(&catalog, &tables, shape.commits).await?;
    }
    let (resident, peak) = (memory_megabytes("VmRSS")?, memory_megabytes("VmHWM")?);
    println!("resident {resident} MB after the commits, {peak} MB at the peak");
    let saved = catalog.checkpoints();
    println!("last checkpoint: {:.1} MB in {:.2?}", saved.last_bytes as f64 / 1e6, saved.last_duration);
    catalog.shutdown().await;
    drop(catalog);
    let megabytes = |name| std::fs::metadata(dir.join(name)).map(|file| file.len() as f64 / 1e6);
    println!("files: checkpoint {:.1} MB, log {:.1} MB", megabytes("checkpoint")?, megabytes("log")?);
    let start = Instant::now();
    let catalog = open(dir, CatalogOptions::default()).await?;
    let took = start.elapsed();
    let segments: usize = catalog.current().buckets().map(|(_, shard)| shard.manifest.base.len()).sum();
    println!("restart: {took:.2?}, with {segments} segments");
    catalog.shutdown().await;
    Ok(())
}

/// Makes a table, loads a row into every shard, and flushes each into one segment for each partition.
async fn add_table(catalog: &Catalog, shape: &Shape, number: usize) -> Result<TableId> {
    let columns: Vec<_> =
        (0..10).map(|id| Column::new(ColumnId(id), format!("column_{id}"), DataType::BigInt)).collect();
    let key = vec![ColumnId(0)];
    let schema = TableSchema {
        version: 0,
        columns,
        model: KeyModel::Duplicate,
        sort_key: key.clone(),
        key: key.clone(),
        sequence: None,
    };
    let definition = TableDefinition {
        schema: Arc::new(schema),
        partitioning: Partitioning::List { columns: key.clone(), automatic: false },
        distribution: Distribution::Hash(key),
        comment: String::new(),
        properties: Vec::new(),
    };
    let partition =
        |day| NewPartition { name: format!("p{day}"), bounds: PartitionBounds::List(vec![vec![Value::Int(day as _)]]) };
    let (name, partitions) = (format!("table_{number}"), (0..shape.partitions).map(partition).collect());
    let new = NewTable {
        database: "scale".into(),
        name: name.clone(),
        definition,
        partitions,
        buckets: Some(shape.buckets as u32),
    };
    catalog.alter(Ddl::CreateTable(new)).await?;
    let table = catalog.current().table("scale", &name)?.clone();
    load(catalog, &table, table.shards.iter()).await?;
    try_join_all((0..shape.buckets).map(|bucket| flush(catalog, table.id, bucket, shape.partitions))).await?;
    catalog.forget(catalog.collectable()).await?;
    Ok(table.id)
}

/// A small load: one log batch, under a client's label.
async fn load(catalog: &Catalog, table: &Table, shards: impl Iterator<Item = &Shard>) -> Result<()> {
    let (txn, partition) = (catalog.new_txn_id().await?, table.partitions[0].id);
    let step =
        Step::LogBatch { batch: FileId { txn, sequence: 0 }, rows: 1, bytes: 100, partitions: vec![(partition, 1)] };
    let commit = |shard: &Shard| ShardCommit {
        shard: shard.manifest.id,
        holders: shard.replicas.clone(),
        steps: vec![step.clone()],
        headroom_at: None,
    };
    let (partitions, shards) = (vec![partition], shards.map(commit).collect());
    let change =
        TableCommit { table: table.id, schema_version: 0, partitions, unchanged: Vec::new(), shards, name: None };
    let database = catalog.current().database("scale")?.id;
    catalog.commit(CommitRequest { txn, database, label: Some(format!("label-{txn}")), tables: vec![change] }).await
}

/// Settles a shard, with new segments for its first `partitions`.
async fn flush(catalog: &Catalog, table: TableId, bucket: usize, partitions: usize) -> Result<()> {
    let (txn, table) = (catalog.new_txn_id().await?, catalog.current().table_by_id(table)?.clone());
    let shard = &table.shards[bucket];
    let segments = (0..).zip(&table.partitions[..partitions]).map(|(sequence, partition)| {
        let file = FileId { txn, sequence };
        BasePiece::New(SegmentMeta {
            file,
            partition: partition.id,
            rows: 1_000_000,
            bytes: 30 << 20,
            plain_bytes: 80 << 20,
            delete_marks: None,
        })
    });
    let kept = (partitions < shard.manifest.base.len()).then(|| BasePiece::Kept(partitions..shard.manifest.base.len()));
    let rewrite = Rewrite {
        txn,
        table: table.id,
        shard: shard.manifest.id,
        epoch: shard.manifest.epoch,
        upto: shard.manifest.version(),
        base: segments.chain(kept).collect(),
        holders: shard.replicas.clone(),
        views: Vec::new(),
        positional: true,
    };
    catalog.rewrite(rewrite).await
}

/// Commits to random shards, first alone and then together, with checkpoints running as they would. Flushes afterwards.
async fn time_commits(catalog: &Catalog, tables: &[TableId], commits: usize) -> Result<()> {
    let commit_many = async |seed: usize, count: usize| {
        let (mut random, mut times) = (StdRng::seed_from_u64(seed as u64), Vec::new());
        for _ in 0..count {
            let table = catalog.current().table_by_id(tables[random.random_range(..tables.len())])?.clone();
            let (bucket, start) = (random.random_range(..table.shards.len()), Instant::now());
            load(catalog, &table, std::iter::once(&table.shards[bucket])).await?;
            times.push(start.elapsed().as_micros());
        }
        Ok::<_, Error>(times)
    };
    let checkpoints = catalog.checkpoints().count;
    let mut alone = commit_many(WRITERS, commits).await?;
    alone.sort_unstable();
    let (each, start, cpu) = ((commits * 10).div_ceil(WRITERS), Instant::now(), cpu_time()?);
    try_join_all((0..WRITERS).map(|writer| commit_many(writer, each))).await?;
    let mean = |total: Duration| total.as_secs_f64() * 1e6 / (each * WRITERS) as f64;
    let (wall, cpu, checkpoints) =
        (mean(start.elapsed()), mean(cpu_time()? - cpu), catalog.checkpoints().count - checkpoints);
    let (median, p99, max) = (alone[commits / 2], alone[commits * 99 / 100], alone[commits - 1]);
    println!(" {median:>10} {p99:>10} {max:>10} {wall:>14.1} {cpu:>14.1} {checkpoints:>11}");

    let loaded = catalog
        .current()
        .buckets()
        .filter(|(_, shard)| !shard.manifest.pending.is_empty())
        .map(|(bucket, _)| bucket)
        .collect::<Vec<_>>();
    for buckets in loaded.chunks(1000) {
        try_join_all(buckets.iter().map(|bucket| flush(catalog, bucket.table, bucket.index, 1))).await?;
        catalog.forget(catalog.collectable()).await?;
    }
    Ok(())
}

fn memory_megabytes(field: &str) -> Result<u64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let kilobytes =
        status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1)?.parse::<u64>().ok());
    kilobytes.map(|kilobytes| kilobytes / 1024).ok_or_else(|| Error::internal(format_args!("Linux gives no {field}")))
}

/// Of every thread, in user and kernel mode. Linux counts it in hundredths of a second.
fn cpu_time() -> Result<Duration> {
    let stat = std::fs::read_to_string("/proc/self/stat")?;
    let ticks: u64 = stat.split(' ').skip(13).take(2).filter_map(|field| field.parse::<u64>().ok()).sum();
    Ok(Duration::from_millis(ticks * 10))
}
