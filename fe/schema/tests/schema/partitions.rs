//! Partitions: their bounds and names, and adding and dropping them.

use crate::Server;

fn partitions(server: &Server, table: &str) -> Vec<String> {
    server
        .show(&format!("SHOW PARTITIONS FROM {table}"), "PartitionName, Range")
        .iter()
        .map(|line| line.replace('"', ""))
        .collect()
}

const TABLE: &str = "CREATE TABLE t (d DATE, at DATETIME, n TINYINT, m INT, s STRING)";

#[tokio::test]
async fn bounds_and_names() {
    let server = Server::start().await;
    let cases: &[(&str, &[&str])] = &[
        (
            "RANGE (d) (PARTITION a VALUES LESS THAN ('2030-01-01'), PARTITION b VALUES [('2030-02-01'), ('2030-03-01')), \
             PARTITION c VALUES LESS THAN MAXVALUE)",
            &["a|LESS THAN (2030-01-01)", "b|[(2030-02-01), (2030-03-01))", "c|[(2030-03-01), (MAXVALUE))"],
        ),
        ("RANGE (d) (PARTITION a VALUES [('0000-01-01'), ('2030-01-01')))", &["a|LESS THAN (2030-01-01)"]),
        (
            "RANGE (n, m) (PARTITION a VALUES LESS THAN (1, 5), PARTITION b VALUES LESS THAN (1, MAXVALUE), \
             PARTITION c VALUES LESS THAN (127, MAXVALUE))",
            &["a|LESS THAN (1, 5)", "b|[(1, 5), (2))", "c|[(2), (MAXVALUE))"],
        ),
        (
            "RANGE (d) (START ('2030-01-31') END ('2030-04-15') EVERY (INTERVAL 1 MONTH))",
            &[
                "p203001|[(2030-01-31), (2030-02-28))",
                "p203002|[(2030-02-28), (2030-03-31))",
                "p203003|[(2030-03-31), (2030-04-15))",
            ],
        ),
        (
            "RANGE (at) (FROM ('2030-01-01') TO ('2030-01-02') INTERVAL 12 HOUR)",
            &[
                "p2030010100|[(2030-01-01 00:00:00), (2030-01-01 12:00:00))",
                "p2030010112|[(2030-01-01 12:00:00), (2030-01-02 00:00:00))",
            ],
        ),
        (
            "RANGE (d) (START ('2030-01-14') END ('2030-01-21') EVERY (INTERVAL 1 WEEK))",
            &["p2030_02|[(2030-01-14), (2030-01-21))"],
        ),
        ("RANGE (n) (START ('-5') END ('8') EVERY (10))", &["p_5|[(-5), (5))", "p5|[(5), (8))"]),
        ("RANGE (n) (FROM (0) TO (2) INTERVAL 2)", &["p0|[(0), (2))"]),
        (
            "LIST (s) (PARTITION a VALUES IN ('x', 'y'), PARTITION b VALUES IN ((NULL)))",
            &["a|IN (x, y)", "b|IN (NULL)"],
        ),
        ("LIST (n, s) (PARTITION a VALUES IN ((1, 'x'), (2, 'x')))", &["a|IN ((1, x), (2, x))"]),
        ("RANGE (d) ()", &[]),
        ("time_slice(at, INTERVAL 7 day)", &[]),
        ("n, s", &[]),
    ];
    for (clause, expected) in cases {
        server.run(&format!("{TABLE} PARTITION BY {clause}")).await;
        server.round_trip("t").await;
        server.run("CREATE TABLE u LIKE t").await;
        for table in ["t", "u"] {
            assert_eq!(partitions(&server, table), *expected);
            server.run(&format!("DROP TABLE {table}")).await;
        }
    }
}

#[tokio::test]
async fn bad_partitions() {
    let server = Server::start().await;
    for (clause, message) in [
        ("RANGE (s) ()", "cannot be partitioned by range"),
        ("date_trunc('hour', d)", "cannot be partitioned by hour"),
        ("date_trunc('day', n)", "cannot be partitioned by time"),
        ("date_trunc('minute', at)", "the unit 'minute' is not supported"),
        ("RANGE (n) (PARTITION a VALUES LESS THAN (9), PARTITION b VALUES LESS THAN (5))", "overlap"),
        ("RANGE (n) (PARTITION a VALUES LESS THAN (5), PARTITION A VALUES LESS THAN (9))", "Duplicate partition name"),
        ("RANGE (n) (PARTITION a VALUES [(5), (5)))", "is empty"),
        ("RANGE (n) (PARTITION a VALUES LESS THAN (200))", "partition 'a': column 'n': value '200' is out of range"),
        ("RANGE (n) (PARTITION a VALUES LESS THAN (NULL))", "NULL"),
        ("RANGE (n) (PARTITION a VALUES LESS THAN (1, 2))", "the number of values"),
        ("RANGE (n) (PARTITION a VALUES IN (1))", "a range partition takes"),
        ("LIST (n) (PARTITION a VALUES IN (1), PARTITION b VALUES IN (2, 1))", "overlap"),
        ("RANGE (m) (START (0) END (2000000000) EVERY (1))", "at most"),
        ("RANGE (d) (START ('2030-01-01') END ('2030-01-01') EVERY (INTERVAL 1 DAY))", "below their end"),
        ("RANGE (m) (START (0) END (9) EVERY (0))", "a whole number in range"),
    ] {
        server.refuses(&format!("{TABLE} PARTITION BY {clause}"), message).await;
    }
}

#[tokio::test]
async fn adding_and_dropping() {
    let server = Server::start().await;
    let partitioning = "PARTITION BY RANGE (n) (START (0) END (30) EVERY (10))";
    server.run(&format!("{TABLE} {partitioning} PROPERTIES ('replication_num' = '1')")).await;
    for change in [
        "DROP PARTITION P10",
        "DROP PARTITION IF EXISTS p10",
        "ADD PARTITION gap VALUES LESS THAN (15) ('replication_num' = '1')",
        "ADD PARTITION IF NOT EXISTS GAP VALUES LESS THAN (99)",
        "ADD PARTITIONS START (30) END (40) EVERY (10)",
    ] {
        server.run(&format!("ALTER TABLE t {change}")).await;
    }
    assert_eq!(
        partitions(&server, "t"),
        ["p0|[(0), (10))", "gap|[(10), (15))", "p20|[(20), (30))", "p30|[(30), (40))"]
    );
    server.refuses("ALTER TABLE t ADD PARTITION x VALUES LESS THAN (25)", "overlap").await;
    let more_replicas = "ALTER TABLE t ADD PARTITION x VALUES LESS THAN (50) ('replication_num' = '2')";
    server.refuses(more_replicas, "'replication_num' is not supported").await;
    server.refuses("ALTER TABLE t DROP PARTITION x", "Unknown partition 'x'").await;
    server.refuses("TRUNCATE TABLE t PARTITION (p0, x)", "Unknown partition 'x'").await;
    server.run("CREATE TABLE plain (a INT)").await;
    server.refuses("ALTER TABLE plain ADD PARTITION x VALUES LESS THAN (1)", "not partitioned").await;
}
