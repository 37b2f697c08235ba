//! `CREATE TABLE` and `CREATE VIEW`: what is filled in, what is refused, and the round trip through `SHOW CREATE`.

use staffa_catalog::state::Relation;
use staffa_common::password::PasswordHash;

use crate::Server;

#[tokio::test]
async fn starrocks_and_doris_definitions() {
    let server = Server::start().await;
    let starrocks = r#"CREATE TABLE IF NOT EXISTS default_catalog.d.t (
          `day` date NOT NULL COMMENT "", site int(11) NULL DEFAULT "10", hits bigint(20) SUM DEFAULT "0" COMMENT "n",
          top decimal64(9, 2) MAX DEFAULT -1.5, note varchar(8) REPLACE_IF_NOT_NULL,
          INDEX i (site) USING BITMAP COMMENT ''
        ) ENGINE=OLAP AGGREGATE KEY(DAY, site) COMMENT "visits" PARTITION BY date_trunc("MONTH", `day`)
        DISTRIBUTED BY HASH(site) BUCKETS 4 ORDER BY (site, day) PROPERTIES ("replication_num" = "3");"#;
    server.run(starrocks).await;
    server.run(starrocks).await;
    let expected = r#"CREATE TABLE `t` (
  `day` date NOT NULL,
  `site` int NULL DEFAULT "10",
  `hits` bigint SUM NULL DEFAULT "0" COMMENT "n",
  `top` decimal(9,2) MAX NULL DEFAULT "-1.50",
  `note` varchar(8) REPLACE_IF_NOT_NULL NULL
) ENGINE=OLAP
AGGREGATE KEY(`day`, `site`)
COMMENT "visits"
PARTITION BY date_trunc('month', `day`)
DISTRIBUTED BY HASH(`site`) BUCKETS 4
ORDER BY(`site`, `day`)
PROPERTIES (
"replication_num" = "3"
)"#;
    assert_eq!(server.round_trip("t").await, expected);

    let doris = "CREATE TABLE u (id LARGEINT, at DATETIMEV2(3) DEFAULT CURRENT_TIMESTAMP, v INT, body TEXT)
        UNIQUE KEY(id, at) ORDER BY (v) COMMENT 'OLAP' AUTO PARTITION BY RANGE (date_trunc(at, 'day')) ()
        DISTRIBUTED BY HASH(id) BUCKETS AUTO PROPERTIES ('function_column.sequence_col' = 'V',
        'replication_allocation' = 'tag.location.default: 1', 'enable_unique_key_merge_on_write' = 'true')";
    server.run(doris).await;
    assert!(server.round_trip("u").await.contains(r#""function_column.sequence_col" = "v""#));
}

#[tokio::test]
async fn what_is_left_out_is_filled_in() {
    let server = Server::start().await;
    for (written, expected) in [
        ("(a INT, b DATE, c INT, d INT)", "DUPLICATE KEY(`a`, `b`, `c`)\nDISTRIBUTED BY RANDOM BUCKETS 1"),
        ("(a INT, b STRING, c INT)", "DUPLICATE KEY(`a`, `b`)\n"),
        ("(a LARGEINT, b LARGEINT, c BIGINT)", "DUPLICATE KEY(`a`, `b`)\n"),
        ("(a DOUBLE, b INT)", "OLAP\nDISTRIBUTED BY RANDOM BUCKETS 1\nORDER BY()"),
        ("(a INT, b INT) ORDER BY (b)", "OLAP\nDISTRIBUTED BY RANDOM BUCKETS 1\nORDER BY(`b`)"),
        ("(a INT, b INT SUM)", "AGGREGATE KEY(`a`)\nDISTRIBUTED BY HASH(`a`)"),
        ("(a INT PRIMARY KEY, b CHAR)", "`a` int NOT NULL,\n  `b` char(1) NULL\n) ENGINE=OLAP\nPRIMARY KEY(`a`)"),
        (
            "(k INT DEFAULT '0' NOT NULL, id INT, PRIMARY KEY (id), KEY i (k)) /*! ENGINE = innodb */",
            ",\n  PRIMARY KEY(`id`)\n)",
        ),
        ("(key VARCHAR(2), value BOOLEAN DEFAULT TRUE) DEFAULT CHARSET=utf8mb4", "`value` boolean NULL DEFAULT \"1\""),
        ("AS SELECT 1", "`a` int NULL,\n  `b` varchar(1048576) NULL"),
        ("(x, y) PRIMARY KEY (x) DISTRIBUTED BY HASH (x) BUCKETS 2 AS SELECT 1", "`x` int NOT NULL"),
    ] {
        server.run(&format!("CREATE TABLE t {written}")).await;
        let text = server.round_trip("t").await;
        assert!(text.contains(expected), "{written} gave {text}");
        server.run("DROP TABLE t").await;
    }
}

#[tokio::test]
async fn users_text_stays_text() {
    let server = Server::start().await;
    let text = r#"'a\\%\_"''`\n\0; -- ?\\'"#;
    let sql = format!(
        r#"CREATE TABLE `t``; x` (`a``", \` STRING DEFAULT {text} COMMENT {text}, b VARBINARY(4) DEFAULT X'00FF27') COMMENT {text}
           PARTITION BY LIST (`a``", \`) (PARTITION `p``)` VALUES IN ({text}, NULL, "NULL")) PROPERTIES ("compression" = {text})"#
    );
    server.run(&sql).await;
    server.round_trip("t`; x").await;
    assert_eq!(server.table("t`; x").definition.comment, "a\\%\\_\"'`\n\0; -- ?\\");
}

#[tokio::test]
async fn rules_of_the_models() {
    let server = Server::start().await;
    let sequence = |column: &str| format!("PROPERTIES ('function_column.sequence_col' = '{column}')");
    for (written, message) in [
        ("(a INT, A INT)", "Duplicate column name 'A'"),
        ("(a INT) UNIQUE KEY (z)", "Unknown column 'z' in the key"),
        ("(a INT) UNIQUE KEY (a, a)", "the key: Duplicate column name 'a'"),
        ("(a INT, b INT) UNIQUE KEY (b)", "key columns must come first and in key order, but 'b' does not"),
        ("(a DOUBLE) DUPLICATE KEY (a)", "column 'a' is DOUBLE, so it cannot be in the key"),
        ("(a INT NULL) PRIMARY KEY (a)", "cannot be NULL"),
        ("(a INT PRIMARY KEY) UNIQUE KEY (a)", "the key is given twice"),
        ("(a INT, b INT) AGGREGATE KEY (a)", "column 'b' is not in the key, so it needs an aggregate"),
        ("(a INT, b INT SUM) UNIQUE KEY (a)", "only an AGGREGATE KEY table"),
        ("(a INT SUM, b INT SUM) AGGREGATE KEY (a)", "cannot have an aggregate"),
        ("(a INT SUM)", "needs a key column"),
        ("(a INT, b STRING SUM)", "cannot have SUM"),
        ("(a INT, b INT SUM) ORDER BY (b)", "column 'b' in ORDER BY must be a key column"),
        ("(a INT, b INT) PRIMARY KEY (a) DISTRIBUTED BY HASH (b)", "column 'b' in DISTRIBUTED BY must be a key column"),
        ("(a INT, b INT) UNIQUE KEY (a) PARTITION BY (b)", "column 'b' in PARTITION BY must be a key column"),
        ("(a INT) UNIQUE KEY (a) DISTRIBUTED BY RANDOM", "only for DUPLICATE KEY"),
        ("(a INT) DISTRIBUTED BY RANDOM BUCKETS 0", "buckets"),
        ("(a TINYINT DEFAULT '300')", "column 'a': value '300' is out of range for TINYINT"),
        ("(a INT NOT NULL DEFAULT NULL)", "Invalid default value"),
        ("(a INT DEFAULT CURRENT_TIMESTAMP)", "Invalid default value"),
        ("(a INT, INDEX i (z))", "Unknown column 'z' in an index"),
        (&format!("(a INT, b INT) {}", sequence("b")), "needs a UNIQUE KEY or PRIMARY KEY table"),
        (&format!("(a INT, b STRING) UNIQUE KEY (a) {}", sequence("b")), "must be an integer"),
        (&format!("(a INT) UNIQUE KEY (a) {}", sequence("a")), "cannot be in the key"),
        ("(a INT) PROPERTIES ('dynamic_partition.enable' = 'true')", "'dynamic_partition.enable' is not supported"),
        ("(a INT) PROPERTIES ('partition_live_number' = '7')", "'partition_live_number' is not supported"),
        ("(a INT) PROPERTIES ('colour' = 'red')", "'colour' is not supported"),
        ("(x) AS SELECT 1", "1 column names are given, but the query has 2"),
    ] {
        server.refuses(&format!("CREATE TABLE t {written}"), message).await;
    }
    let columns: Vec<_> = (0..4097).map(|number| format!("c{number} INT")).collect();
    server.refuses(&format!("CREATE TABLE t ({})", columns.join(", ")), "at most 4096 columns").await;
    assert!(server.catalog.current().tables.is_empty());
}

#[tokio::test]
async fn views_keep_their_text() {
    let server = Server::start().await;
    let view = || match server.catalog.current().relation("d", "v").unwrap() {
        Relation::View(view) => view.clone(),
        _ => panic!(),
    };
    server.refuses("ALTER VIEW v AS SELECT 1", "Unknown table 'd.v'").await;
    server.run(r#"CREATE VIEW v (x COMMENT 'a "b"', y) COMMENT 'c' AS select '\\', /* two */ "é" -- end"#).await;
    let first = view();
    assert_eq!((first.query.as_str(), first.default_database.as_deref()), (r#"select '\\', /* two */ "é""#, Some("d")));
    let text = server.show("SHOW CREATE VIEW v", "Create View").remove(0);
    server.refuses(&text, "already exists").await;
    server.run("CREATE VIEW IF NOT EXISTS v AS SELECT 2").await;
    assert_eq!(view(), first);
    server.run("CREATE OR REPLACE VIEW v AS SELECT 2").await;
    assert_eq!(view().query, "SELECT 2");
    server.refuses("DROP TABLE v", "is a view").await;
    server.run("DROP VIEW v").await;
    server.run(&text).await;
    assert_eq!(view(), first);
}

#[tokio::test]
async fn databases_and_passwords() {
    let server = Server::start().await;
    server.refuses("CREATE SCHEMA d", "already exists").await;
    server.refuses("CREATE DATABASE `a.b`", "Incorrect database name").await;
    server.refuses("CREATE DATABASE INFORMATION_SCHEMA", "read-only").await;
    server.refuses("CREATE TABLE information_schema.t (a INT)", "read-only").await;
    server.refuses("CREATE TABLE IF NOT EXISTS e.t (a INT)", "Unknown database 'e'").await;
    server.refuses("DROP DATABASE e", "Unknown database 'e'").await;
    for sql in
        ["CREATE DATABASE IF NOT EXISTS default_catalog.d", "DROP SCHEMA IF EXISTS e", "DROP TABLE IF EXISTS e.t FORCE"]
    {
        server.run(sql).await;
    }
    server.run("SET PASSWORD = 'new'").await;
    assert_eq!(server.catalog.current().users["root"], PasswordHash::of(b"new"));
    server.refuses("ALTER USER ann IDENTIFIED BY 'x'", "Unknown user 'ann'").await;
}
