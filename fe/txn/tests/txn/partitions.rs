//! Where rows go, and the partitions that loads create.

use futures::future::join_all;
use staffa_catalog::Ddl;
use staffa_catalog::ddl::NewPartition;
use staffa_common::partition::{Distribution, PartitionBounds, Partitioning, SliceUnit, TimeSlice};
use staffa_common::schema::KeyModel;
use staffa_common::text::{format_value, parse_value};
use staffa_common::time_zone::TimeZone;
use staffa_common::{DataType, ErrorKind, Value};
use staffa_txn::{LoadOptions, WriterOptions};

use crate::cluster::{Cluster, quiet, tiny};
use crate::tables::{NULL, Row, ids, int, ints, partitioned, range, schema, sorted};

async fn cluster(
    types: &[DataType],
    by: Partitioning,
    partitions: Vec<NewPartition>,
    options: WriterOptions,
) -> Cluster {
    let schema = schema(KeyModel::Duplicate, 1, types);
    Cluster::new(partitioned(schema, by, partitions, Distribution::Hash(ids(&[0])), 2), options).await
}

fn sliced(count: u32, unit: SliceUnit) -> Partitioning {
    Partitioning::Range { columns: ids(&[0]), automatic: Some(TimeSlice { count, unit }) }
}

fn time(text: &str, data_type: DataType) -> Value {
    parse_value(text.as_bytes(), data_type, TimeZone::UTC).unwrap()
}

fn days(first: i64, count: i64) -> Vec<Row> {
    ints((first..first + count).map(|day| [day]))
}

/// Each as `name lower..upper`.
fn ranges(cluster: &Cluster, data_type: DataType) -> Vec<String> {
    let text = |bound: &Option<Vec<Value>>| bound.as_ref().map_or(String::new(), |b| format_value(&b[0], data_type));
    let describe = |partition: &staffa_common::partition::Partition| match &partition.bounds {
        PartitionBounds::Range { lower, upper } => format!("{} {}..{}", partition.name, text(lower), text(upper)),
        _ => partition.name.clone(),
    };
    cluster.table().partitions.iter().map(describe).collect()
}

#[tokio::test]
async fn time_slices_get_their_bounds_and_names() {
    use SliceUnit::{Day, Hour, Month, Quarter, Week, Year};
    let (date, moment) = (DataType::Date, DataType::DateTime);
    let cases = [
        (moment, 1, Hour, "2024-01-02 15:59:59.9", "p2024010215 2024-01-02 15:00:00..2024-01-02 16:00:00"),
        (moment, 1, Day, "1969-12-31 23:00:00", "p19691231 1969-12-31 00:00:00..1970-01-01 00:00:00"),
        (date, 1, Day, "2024-01-02", "p20240102 2024-01-02..2024-01-03"),
        (date, 7, Day, "2024-01-10", "p20240108 2024-01-08..2024-01-15"),
        (date, 1, Week, "2024-01-07", "p2024_01 2024-01-01..2024-01-08"),
        (date, 1, Month, "2024-12-31", "p202412 2024-12-01..2025-01-01"),
        (date, 1, Quarter, "2024-06-30", "p202404 2024-04-01..2024-07-01"),
        (date, 1, Year, "2024-02-29", "p2024 2024-01-01..2025-01-01"),
        (date, 1, Month, "9999-12-31", "p999912 9999-12-01.."),
        (date, 1, Week, "0000-01-01", "p0000_01 0000-01-01..0000-01-03"),
        (date, 5, Year, "0000-06-01", "p0000 0000-01-01..0001-01-01"),
        (date, u32::MAX, Year, "2024-01-01", "p0001 0001-01-01.."),
    ];
    for (data_type, count, unit, value, expected) in cases {
        let cluster = cluster(&[data_type], sliced(count, unit), Vec::new(), quiet()).await;
        let rows = [vec![time(value, data_type)]];
        cluster.load(&rows).await.unwrap();
        assert_eq!(ranges(&cluster, data_type), [expected]);
        assert_eq!(cluster.rows(), rows);
    }
}

#[tokio::test]
async fn automatic_ranges_fit_around_hand_written_ones() {
    let day = |text| time(text, DataType::Date);
    let written = vec![range("middle", Some(day("2030-03-10")), Some(day("2030-03-25")))];
    let cluster = cluster(&[DataType::Date], sliced(1, SliceUnit::Month), written, quiet()).await;
    let rows = [NULL, day("2030-03-09"), day("2030-03-20"), day("2030-03-25")].map(|value| vec![value]);
    cluster.load(&rows).await.unwrap();
    let expected = [
        "p_null ..0000-01-01",
        "p203003 2030-03-01..2030-03-10",
        "middle 2030-03-10..2030-03-25",
        "p203003_2 2030-03-25..2030-04-01",
    ];
    assert_eq!(ranges(&cluster, DataType::Date), expected);
    assert_eq!(cluster.rows(), rows);
}

#[tokio::test]
async fn automatic_lists_get_distinct_names() {
    let by = Partitioning::List { columns: ids(&[0, 1]), automatic: true };
    let cluster = cluster(&[DataType::STRING, DataType::Int], by, Vec::new(), quiet()).await;
    let rows = [NULL, Value::text("EU"), Value::text("e-u")].map(|region| vec![region, int(1)]);
    cluster.load(&rows).await.unwrap();
    cluster.load(&rows).await.unwrap();
    assert_eq!(ranges(&cluster, DataType::Null), ["pNULL_1", "pEU_1", "peu_1_2"]);
    assert_eq!(cluster.rows(), sorted([rows.clone(), rows].concat()));
}

#[tokio::test]
async fn a_load_that_fails_creates_no_partition() {
    let cluster = cluster(&[DataType::Date], sliced(1, SliceUnit::Day), Vec::new(), quiet()).await;
    let mut dropped = cluster.begin(LoadOptions::default()).await.unwrap();
    dropped.write(cluster.batch(&days(0, 4096))).await.unwrap();
    let error = dropped.write(cluster.batch(&days(4096, 1))).await.unwrap_err();
    assert_eq!(
        (error.kind, &*error.message),
        (ErrorKind::LimitExceeded, "one load may create at most 4096 partitions")
    );
    drop(dropped);
    assert!(cluster.table().partitions.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn loads_that_race_share_their_new_partitions() {
    let cluster = cluster(&[DataType::Date], sliced(1, SliceUnit::Day), Vec::new(), quiet()).await;
    let outcomes = join_all((0..48).map(async |first| cluster.load(&days(first, 3)).await)).await;
    outcomes.into_iter().for_each(Result::unwrap);
    assert_eq!(cluster.table().partitions.len(), 50);
    assert_eq!(cluster.rows(), sorted((0..48).flat_map(|first| days(first, 3)).collect()));
}

#[tokio::test]
async fn a_row_that_no_partition_takes_is_named() {
    let by = Partitioning::Range { columns: ids(&[0]), automatic: None };
    let written = vec![range("a", Some(int(0)), Some(int(10))), range("b", Some(int(20)), None)];
    let cluster = cluster(&[DataType::Int], by, written, quiet()).await;
    let rows = [int(-1), int(0), int(9), int(10), int(20), NULL].map(|value| vec![value]);
    let misplaced = async |partitions, rows: &[Row]| {
        let load = cluster.begin(LoadOptions { partitions, ..LoadOptions::default() }).await?;
        load.misplaced(&cluster.batch(rows))
    };
    let places = |found: Vec<(usize, String)>| found.into_iter().map(|(row, _)| row).collect::<Vec<_>>();
    assert_eq!(places(misplaced(None, &rows).await.unwrap()), [0, 3, 5]);
    assert_eq!(places(misplaced(Some(vec!["B".into()]), &rows).await.unwrap()), [0, 1, 2, 3, 5]);
    assert_eq!(misplaced(None, &rows[3..4]).await.unwrap(), [(0, "no partition takes a row with c0 = 10".into())]);
    assert_eq!(misplaced(Some(vec!["c".into()]), &rows).await.unwrap_err().message, "Unknown partition 'c'");
    assert_eq!(cluster.load(&rows).await.unwrap_err().kind, ErrorKind::BadValue);
}

#[tokio::test]
async fn a_load_into_a_partition_that_was_dropped_fails() {
    let by = Partitioning::Range { columns: ids(&[0]), automatic: None };
    let cluster = cluster(&[DataType::Int], by, vec![range("a", None, None)], tiny()).await;
    cluster.load(&days(0, 3)).await.unwrap();
    let mut load = cluster.begin(LoadOptions::default()).await.unwrap();
    load.write(cluster.batch(&days(0, 1000))).await.unwrap();
    let table = cluster.table().id;
    cluster.catalog.alter(Ddl::DropPartition { table, name: "a".into() }).await.unwrap();
    cluster.catalog.alter(Ddl::AddPartitions { table, partitions: vec![range("a", None, None)] }).await.unwrap();
    assert_eq!(load.commit().await.unwrap_err().kind, ErrorKind::Conflict);
    assert!(cluster.rows().is_empty());
    cluster.assert_no_stray_files().await;
}
