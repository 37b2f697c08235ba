//! Named cases of the key models, deletes and changes of schema.

use futures::future::join_all;
use staffa_catalog::Ddl;
use staffa_common::fs::FileSystem;
use staffa_common::manifest::{RowAddress, Step};
use staffa_common::schema::{Column, Fold, KeyModel, TableSchema};
use staffa_common::{DataType, ErrorKind, Value};
use staffa_txn::{LoadOptions, WriterOptions};

use crate::cluster::{Cluster, quiet, tiny};
use crate::tables::{NULL, ids, int, ints, pairs, schema, sums, table};

fn temporaries(cluster: &Cluster) -> usize {
    cluster.disks.0[1].list("/data/files".as_ref()).unwrap().iter().filter(|name| name.ends_with(".tmp")).count()
}

async fn change_columns(cluster: &Cluster, change: impl FnOnce(&mut Vec<Column>, Column)) {
    let table = cluster.table();
    let mut schema = (*table.definition.schema).clone();
    schema.version += 1;
    change(&mut schema.columns, Column::new(table.next_column_id, "added", DataType::BigInt));
    cluster.catalog.alter(Ddl::SetSchema { table: table.id, schema }).await.unwrap();
}

#[tokio::test]
async fn a_view_holds_only_merged_rows() {
    for (schema, merged) in [(pairs(KeyModel::Unique), 4), (sums(DataType::Int), 7)] {
        let mut cluster = Cluster::new(table(schema, 1), quiet()).await;
        cluster.load(&ints([[1, 3]])).await.unwrap();
        cluster.load(&ints([[1, 4]])).await.unwrap();
        cluster.assert_lasting(&ints([[1, merged]])).await;
    }
}

#[tokio::test]
async fn the_sequence_decides_and_then_the_order() {
    let mut schema = schema(KeyModel::Unique, 1, &[DataType::Int; 3]);
    schema.sequence = Some(ids(&[1])[0]);
    schema.sort_key = ids(&[2]);
    let mut cluster = Cluster::new(table(schema, 1), quiet()).await;
    cluster.load(&ints([[1, 9, 10], [2, 5, 21], [2, 5, 20], [3, 5, 30]])).await.unwrap();
    cluster.load(&ints([[1, 5, 11], [3, 5, 31]])).await.unwrap();
    cluster.assert_lasting(&ints([[1, 9, 10], [2, 5, 20], [3, 5, 31]])).await;
}

#[tokio::test]
async fn a_tombstone_outlasts_compaction_and_stops_older_rows() {
    let mut schema = pairs(KeyModel::Unique);
    schema.sequence = Some(ids(&[1])[0]);
    let mut cluster = Cluster::new(table(schema, 1), quiet()).await;
    cluster.load(&ints([[1, 5], [2, 5]])).await.unwrap();
    cluster.delete_keys(&ints([[1, 7], [2, 4], [3, 7]])).await;
    cluster.assert_lasting(&ints([[2, 5]])).await;
    cluster.load(&ints([[1, 6], [3, 7]])).await.unwrap();
    cluster.assert_lasting(&ints([[2, 5], [3, 7]])).await;
}

#[tokio::test]
async fn null_and_empty_keys_differ() {
    let mut cluster =
        Cluster::new(table(schema(KeyModel::Unique, 1, &[DataType::STRING, DataType::Int]), 2), quiet()).await;
    cluster.load(&[vec![NULL, int(1)], vec![Value::text(""), int(2)]]).await.unwrap();
    cluster.load(&[vec![NULL, int(3)]]).await.unwrap();
    cluster.assert_lasting(&[vec![NULL, int(3)], vec![Value::text(""), int(2)]]).await;
}

#[tokio::test]
async fn a_delete_by_place_takes_only_its_rows_and_needs_an_unchanged_table() {
    let mut cluster = Cluster::new(table(pairs(KeyModel::Duplicate), 2), quiet()).await;
    cluster.load(&[vec![int(1), int(40)], vec![int(2), NULL], vec![int(3), int(90)]]).await.unwrap();
    let is_low = |row: &Vec<Value>| row[1].as_int().is_some_and(|score| score < 50);

    let overtaken = cluster.delete_where(None, is_low).await.unwrap();
    cluster.load(&ints([[4, 60]])).await.unwrap();
    assert_eq!(overtaken.commit().await.unwrap_err().kind, ErrorKind::Conflict);
    let moved = cluster.delete_where(None, is_low).await.unwrap();
    cluster.compact().await;
    assert_eq!(moved.commit().await.unwrap_err().kind, ErrorKind::Conflict);

    cluster.delete_where(None, is_low).await.unwrap().commit().await.unwrap();
    cluster.assert_lasting(&[vec![int(2), NULL], vec![int(3), int(90)], vec![int(4), int(60)]]).await;
}

#[tokio::test]
async fn a_large_delete_keeps_its_marks_in_a_file() {
    let options = WriterOptions { small_load_bytes: 100, ..quiet() };
    let mut cluster = Cluster::new(table(pairs(KeyModel::Duplicate), 1), options).await;
    cluster.load(&ints((0..2000).map(|key| [key, key % 2]))).await.unwrap();
    let turn = cluster.writer.turn(cluster.table().id).await.unwrap();
    cluster.delete_where(None, |row| row[1] == int(1)).await.unwrap().commit_in_turn(&turn).await.unwrap();
    let last = cluster.table().shards[0].manifest.pending.back().unwrap().clone();
    assert!(matches!(last.steps[..], [Step::DeleteMarks(marks)] if marks.rows == 1000));
    drop(turn);
    cluster.assert_lasting(&ints((0..1000).map(|key| [2 * key, 0]))).await;
}

#[tokio::test]
async fn marks_that_name_no_row_never_commit() {
    let cluster = Cluster::new(table(pairs(KeyModel::Duplicate), 1), quiet()).await;
    cluster.load(&ints([[1, 1]])).await.unwrap();
    for (part, row) in [(1, 0), (0, 1)] {
        let mut load = cluster.begin(LoadOptions { reads_table: true, ..LoadOptions::default() }).await.unwrap();
        load.delete_rows(vec![RowAddress { shard: cluster.table().shards[0].manifest.id, part, row }]).await.unwrap();
        assert!(load.commit().await.unwrap_err().message.contains("delete marks name"));
    }
    assert_eq!(cluster.rows(), ints([[1, 1]]));
}

#[tokio::test]
async fn a_sum_that_overflows_fails_its_load() {
    let decimal = DataType::Decimal { precision: 4, scale: 2 };
    let cases = [
        (DataType::TinyInt, int(100)),
        (DataType::BigInt, int(i64::MIN)),
        (DataType::LargeInt, int(i128::MAX)),
        (decimal, int(5000)),
        (DataType::Float, Value::Float(f32::MAX.into())),
    ];
    for (data_type, value) in cases {
        let mut cluster = Cluster::new(table(sums(data_type), 2), quiet()).await;
        let row = vec![int(7), value];
        let within_load = cluster.load(&[row.clone(), row.clone()]).await.unwrap_err();
        cluster.load(std::slice::from_ref(&row)).await.unwrap();
        let across_loads = cluster.load(&[vec![int(8), NULL], row.clone()]).await.unwrap_err();
        for error in [within_load, across_loads] {
            assert_eq!(error.kind, ErrorKind::Overflow);
            assert_eq!(error.message, format!("the SUM in column c1 for key (7) is out of range for {data_type}"));
        }
        // This takes the version that the failed dry run had.
        cluster.load(&[vec![int(9), NULL]]).await.unwrap();
        cluster.assert_lasting(&[row, vec![int(9), NULL]]).await;
        cluster.assert_no_stray_files().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_sums_stop_exactly_at_the_limit() {
    // Loads of 15 commit side by side while the sum is small. Loads of 1000 never do.
    let mut cluster = Cluster::new(table(sums(DataType::SmallInt), 1), tiny()).await;
    let amounts: Vec<i64> = (0..160).map(|load| if load % 3 == 0 { 1000 } else { 15 }).collect();
    let outcomes = join_all(amounts.iter().map(async |&amount| cluster.load(&ints([[1, amount]])).await)).await;
    let total: i64 =
        amounts.iter().zip(&outcomes).filter(|(_, outcome)| outcome.is_ok()).map(|(amount, _)| amount).sum();
    assert!(outcomes.iter().filter_map(|outcome| outcome.as_ref().err()).all(|e| e.kind == ErrorKind::Overflow));
    assert!(total > i64::from(i16::MAX) - 1000);
    cluster.assert_lasting(&ints([[1, total]])).await;
}

#[tokio::test]
async fn a_dry_run_that_never_commits_is_not_taken_for_the_commit_that_does() {
    let cluster = Cluster::new(table(sums(DataType::TinyInt), 1), quiet()).await;
    let mut doomed = cluster.begin(LoadOptions::default()).await.unwrap();
    doomed.write(cluster.batch(&ints([[1, 100]]))).await.unwrap();
    cluster.catalog.abort(doomed.txn(), Vec::new()).await.unwrap();
    assert_eq!(doomed.commit().await.unwrap_err().kind, ErrorKind::Conflict);
    cluster.load(&ints([[1, 50]])).await.unwrap();
    assert_eq!(cluster.rows(), ints([[1, 50]]));
}

#[tokio::test]
async fn a_column_that_is_dropped_and_added_again_has_its_new_default() {
    let mut cluster = Cluster::new(table(pairs(KeyModel::Duplicate), 1), quiet()).await;
    cluster.load(&ints([[1, 0]])).await.unwrap();
    cluster.load(&ints([[2, 0]])).await.unwrap();
    change_columns(&cluster, |columns, added| columns.push(Column { backfill: int(5), ..added })).await;
    cluster.assert_lasting(&ints([[1, 0, 5], [2, 0, 5]])).await;
    change_columns(&cluster, |columns, _| columns.truncate(2)).await;
    change_columns(&cluster, |columns, added| columns.push(Column { backfill: int(6), ..added })).await;
    cluster.assert_lasting(&ints([[1, 0, 6], [2, 0, 6]])).await;
}

#[tokio::test]
async fn folded_rows_follow_the_schema_of_their_snapshot() {
    let mut cluster = Cluster::new(table(sums(DataType::Int), 1), quiet()).await;
    cluster.load(&ints([[1, 3]])).await.unwrap();
    cluster.load(&ints([[1, 4]])).await.unwrap();
    let before = cluster.catalog.current();
    let replace =
        |columns: &mut Vec<Column>, added| columns[1] = Column { backfill: int(5), fold: Some(Fold::Sum), ..added };
    change_columns(&cluster, replace).await;
    assert_eq!(cluster.rows(), ints([[1, 5]]));
    assert_eq!(cluster.rows_at(&before, 0).unwrap(), ints([[1, 7]]));
    drop(before);
    cluster.load(&ints([[1, 1]])).await.unwrap();
    cluster.assert_lasting(&ints([[1, 6]])).await;
}

#[tokio::test]
async fn a_load_outlives_changes_to_the_columns() {
    for schema in [pairs(KeyModel::Duplicate), pairs(KeyModel::Unique), sums(DataType::Int)] {
        let fold = schema.columns[1].fold;
        let mut cluster = Cluster::new(table(schema, 1), tiny()).await;
        let (mut load, rows) =
            (cluster.begin(LoadOptions::default()).await.unwrap(), cluster.batch(&ints((0..300).map(|key| [key, 1]))));
        load.write(rows.slice(0, 200)).await.unwrap();
        change_columns(&cluster, |columns, added| {
            columns[1] = Column { nullable: false, backfill: int(5), fold, ..added }
        })
        .await;
        change_columns(&cluster, |columns, _| columns[0].name = "renamed".into()).await;
        load.write(rows.slice(200, 100)).await.unwrap();
        load.commit().await.unwrap();
        cluster.assert_lasting(&ints((0..300).map(|key| [key, 5]))).await;
    }
}

#[tokio::test]
async fn a_load_that_read_the_table_under_a_stale_schema_fails_and_leaves_nothing() {
    let cluster = Cluster::new(table(pairs(KeyModel::Unique), 1), tiny()).await;
    let mut load = cluster.begin(LoadOptions { reads_table: true, ..LoadOptions::default() }).await.unwrap();
    load.write(cluster.batch(&ints((0..500).map(|key| [key, 0])))).await.unwrap();
    change_columns(&cluster, |columns, added| columns.push(added)).await;
    assert_eq!(load.commit().await.unwrap_err().kind, ErrorKind::Conflict);
    assert!(cluster.rows().is_empty());
    cluster.assert_no_stray_files().await;
}

#[tokio::test]
async fn a_large_fold_waits_for_its_flush_on_disk() {
    let cluster = Cluster::new(table(sums(DataType::BigInt), 1), quiet()).await;
    let noise = |key: i64| key.wrapping_mul(0x2545_F491_4F6C_DD1D).rotate_left(key as u32) >> 2;
    cluster.load(&ints((0..40_000).map(|key| [key, noise(key)]))).await.unwrap();
    cluster.load(&ints((0..40_000).map(|key| [key, 1]))).await.unwrap();
    assert_eq!(cluster.rows(), ints((0..40_000).map(|key| [key, noise(key) + 1])));
    assert_eq!(temporaries(&cluster), 1);
    cluster.compact().await;
    cluster.assert_no_stray_files().await;
    assert_eq!(temporaries(&cluster), 0);
}

#[tokio::test]
async fn key_indexes_that_do_not_fit_in_memory_are_read_from_disk() {
    upsert_by_strides(TableSchema { sort_key: Vec::new(), ..pairs(KeyModel::Primary) }, 20_000, 1).await;
}

#[tokio::test]
async fn a_key_that_sorts_the_table_needs_no_index() {
    upsert_by_strides(pairs(KeyModel::Primary), 70_000, 0).await;
}

async fn upsert_by_strides(schema: TableSchema, keys: i64, saved_indexes: usize) {
    let mut cluster = Cluster::new(table(schema, 1), quiet()).await;
    let mut expected = ints((0..keys).map(|key| [key, 0]));
    cluster.load(&expected).await.unwrap();
    cluster.compact().await;
    // Builds the index, builds and saves it, reads some of its pages, then reads it all.
    for (stride, value) in [(9999, 1), (7001, 2), (1499, 3), (1201, 4), (7, 5)] {
        cluster.load(&ints((0..keys).step_by(stride).map(|key| [key, value]))).await.unwrap();
        expected.iter_mut().step_by(stride).for_each(|row| row[1] = int(value));
        assert_eq!(cluster.rows(), expected);
        assert_eq!(temporaries(&cluster), if value > 1 { saved_indexes } else { 0 });
    }
    cluster.assert_lasting(&expected).await;
}
