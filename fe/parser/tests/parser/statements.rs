//! Statements other than queries. Definitions are tested with the catalog, in staffa-schema.

use sqlparser::ast::SetExpr;
use staffa_common::ErrorKind;
use staffa_common::password::PasswordHash;
use staffa_parser::{DdlStatement, ShowSubject, Statement, SystemAction, TableName, is_default};

use crate::{assert_refused, error_of, parse};

fn table(database: Option<&str>, name: &str) -> TableName {
    TableName { database: database.map(str::to_owned), name: name.to_owned() }
}

#[test]
fn inserts() {
    let summary = |sql: &str| {
        let Statement::Insert { table, partitions, label, columns, overwrite, source } = parse(sql) else { panic!() };
        let list = |names: Option<Vec<String>>| names.unwrap_or_default().join(",");
        format!(
            "{}|{}|{}|{}|{overwrite}|{source}",
            table.name,
            list(partitions),
            label.unwrap_or_default(),
            list(columns)
        )
    };
    for (sql, expected) in [
        ("INSERT INTO t VALUES (1, \"a\"), (2, NULL)", "t||||false|VALUES (1, 'a'), (2, NULL)"),
        ("INSERT INTO d.t PARTITION (p, q) WITH LABEL l (a, `b`) SELECT 1, 2", "t|p,q|l|a,b|false|SELECT 1, 2"),
        ("INSERT INTO t (a) WITH LABEL `l-1` VALUES (1)", "t||l-1|a|false|VALUES (1)"),
        (
            "INSERT INTO t WITH label AS (SELECT 1) SELECT * FROM label",
            "t||||false|WITH label AS (SELECT 1) SELECT * FROM label",
        ),
        ("WITH c AS (SELECT 1) INSERT INTO t SELECT * FROM c", "t||||false|WITH c AS (SELECT 1) SELECT * FROM c"),
        ("INSERT OVERWRITE t (SELECT 1)", "t||||true|(SELECT 1)"),
        ("INSERT OVERWRITE TABLE t (value) VALUE (1)", "t|||value|true|VALUE (1)"),
    ] {
        assert_eq!(summary(sql), expected);
    }
    let Statement::Insert { source, .. } = parse("INSERT INTO t VALUES (DEFAULT, `default`)") else { panic!() };
    let SetExpr::Values(values) = *source.body else { panic!() };
    assert_eq!(values.rows[0].content.iter().map(is_default).collect::<Vec<_>>(), [true, false]);
}

#[test]
fn updates_and_deletes() {
    let sql = "WITH c AS (SELECT 1) UPDATE default_catalog.d.t x SET x.a = a DIV 2, b = DEFAULT FROM c, e WHERE a || b";
    let Statement::Update { table: target, alias, assignments, from, selection, with } = parse(sql) else { panic!() };
    assert_eq!((target, alias.as_deref(), from.len(), with.is_some()), (table(Some("d"), "t"), Some("x"), 2, true));
    let assignments: Vec<_> = assignments.iter().map(|(column, value)| format!("{column}={value}")).collect();
    assert_eq!(assignments, ["a=a DIV 2", "b=DEFAULT"]);
    assert_eq!(selection.unwrap().to_string(), "a OR b");

    let sql = "DELETE FROM t PARTITION p AS x USING a JOIN b ON c WHERE d";
    let Statement::Delete { alias, partitions, using, selection, .. } = parse(sql) else { panic!() };
    assert_eq!((alias.as_deref(), partitions), (Some("x"), Some(vec!["p".to_owned()])));
    assert_eq!(format!("{} {}", using[0], selection.unwrap()), "a JOIN b ON c d");
    assert_eq!(error_of("UPDATE t SET u.a = 1").message, "'u.a' is not a column of the updated table");
    assert_eq!(error_of("DELETE FROM hive.d.t").kind, ErrorKind::UnknownDatabase);
}

#[test]
fn set_statements_that_drivers_send() {
    let summary = |sql: &str| {
        let Statement::Set(assignments) = parse(sql) else { panic!() };
        let parts = assignments.iter().map(|assignment| {
            format!(
                "{:?}={}",
                assignment.target,
                assignment.value.as_ref().map_or("none".to_owned(), ToString::to_string)
            )
        });
        parts.collect::<Vec<_>>().join(" ").replace('"', "").replace("character_set_", "")
    };
    for (sql, expected) in [
        ("SET AUTOCOMMIT = 0", "Session(autocommit)=0"),
        (
            "SET @@session.autocommit = OFF, GLOBAL a = ON, @@global.b := DEFAULT",
            "Session(autocommit)='OFF' Global(a)='ON' Global(b)=none",
        ),
        ("SET character_set_results = NULL, @x = y, @y := 1 + @x", "Session(results)=NULL User(x)=y User(y)=1 + @x"),
        (
            "SET sql_mode=(SELECT CONCAT(@@sql_mode, ',X')),NAMES utf8mb4 COLLATE 'utf8mb4_bin'",
            "Session(sql_mode)=(SELECT CONCAT(@@sql_mode, ',X')) Session(client)='utf8mb4' Session(connection)='utf8mb4' \
             Session(results)='utf8mb4' Session(collation_connection)='utf8mb4_bin'",
        ),
        (
            "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED, READ WRITE",
            "Session(transaction_isolation)='READ-COMMITTED' Session(transaction_read_only)='OFF'",
        ),
    ] {
        assert_eq!(summary(sql), expected);
    }
}

#[test]
fn short_statements() {
    let password = |user: Option<&str>| {
        Statement::Ddl(DdlStatement::SetPassword { user: user.map(str::to_owned), password: PasswordHash::of(b"s") })
    };
    for (sql, expected) in [
        ("USE `a b`", Statement::Use("a b".to_owned())),
        ("use default_catalog.d", Statement::Use("d".to_owned())),
        ("USE default_catalog.", Statement::Use(String::new())),
        ("KILL 7", Statement::Kill { connection: 7, query_only: false }),
        ("KILL QUERY 7", Statement::Kill { connection: 7, query_only: true }),
        ("START TRANSACTION READ ONLY", Statement::Begin { read_only: true }),
        ("BEGIN", Statement::Begin { read_only: false }),
        ("commit work", Statement::Commit),
        ("ROLLBACK", Statement::Rollback),
        ("ALTER TABLE t COMPACT", Statement::Compact(table(None, "t"))),
        ("EXPLAIN ANALYZE SELECT 1", Statement::Explain { analyze: true, statement: Box::new(parse("SELECT 1")) }),
        (
            "EXPLAIN VERBOSE DELETE FROM t",
            Statement::Explain { analyze: false, statement: Box::new(parse("DELETE FROM t")) },
        ),
        ("SET PASSWORD = PASSWORD('s')", password(None)),
        ("SET PASSWORD FOR 'root'@'%' = 's'", password(Some("root"))),
        ("ALTER USER root IDENTIFIED WITH mysql_native_password BY \"s\"", password(Some("root"))),
    ] {
        assert_eq!(parse(sql), expected, "{sql}");
    }
    for (sql, full) in [("SHOW FULL COLUMNS FROM t FROM d", true), ("DESC d.t", false), ("SHOW FIELDS IN d.t", false)] {
        let Statement::Show(show) = parse(sql) else { panic!() };
        assert_eq!(show.subject, ShowSubject::Columns { table: table(Some("d"), "t"), full });
    }
}

#[test]
fn the_hint_for_a_synchronous_view_changes_nothing() {
    assert_eq!(parse("SELECT a FROM d.v [_SYNC_MV_] WHERE a = 1"), parse("SELECT a FROM d.v WHERE a = 1"));
}

#[test]
fn a_query_follows_its_renamed_table() {
    for (query, expected) in [
        ("SELECT a FROM t", "SELECT a FROM `n``w`"),
        (
            "SELECT t, t.a, t.t.b, 't' FROM t.`t` GROUP BY t.a",
            "SELECT t, `n``w`.a, t.`n``w`.b, 't' FROM t.`n``w` GROUP BY `n``w`.a",
        ),
        ("SELECT extract(year FROM d), t.* FROM t AS t", "SELECT extract(year FROM d), t.* FROM `n``w` AS t"),
        ("(SELECT a IS DISTINCT FROM b FROM t x)", "(SELECT a IS DISTINCT FROM b FROM `n``w` x)"),
    ] {
        assert_eq!(staffa_parser::with_table_named(query, "n`w").unwrap(), expected);
    }
}

#[test]
fn statements_that_we_lack_are_refused_by_name() {
    for (sql, feature) in [
        ("CREATE MATERIALIZED VIEW m REFRESH ASYNC AS SELECT 1", "CREATE MATERIALIZED VIEW ... REFRESH"),
        ("CREATE MATERIALIZED VIEW m COMMENT 'c' BUILD DEFERRED AS SELECT 1", "CREATE MATERIALIZED VIEW ... BUILD"),
        ("CREATE MATERIALIZED VIEW m DISTRIBUTED BY HASH(a) AS SELECT 1", "VIEW ... DISTRIBUTED BY"),
        ("create external table d.j (a INT)", "CREATE EXTERNAL TABLE"),
        ("CREATE EXTERNAL TABLE t (a INT)", "CREATE EXTERNAL TABLE"),
        ("CREATE USER 'u'@'%' IDENTIFIED BY 'p'", "CREATE USER"),
        ("REFRESH MATERIALIZED VIEW m PARTITION START ('1') END ('2')", "REFRESH MATERIALIZED VIEW ... PARTITION"),
        ("GRANT SELECT ON *.* TO u", "GRANT"),
        ("BACKUP SNAPSHOT d.s TO r", "BACKUP SNAPSHOT"),
        ("ADMIN SHOW FRONTEND CONFIG LIKE 'run_mode'", "ADMIN SHOW FRONTEND CONFIG"),
        ("SHOW COMPUTE NODES", "SHOW COMPUTE NODES"),
        ("ALTER SYSTEM ADD BROKER b 'h:1'", "ALTER SYSTEM ADD BROKER"),
        ("SHOW TABLET FROM t PARTITION (p)", "SHOW TABLET ... PARTITION"),
        ("ALTER TABLE t MODIFY COLUMN a BIGINT", "ALTER TABLE ... MODIFY COLUMN"),
        ("CREATE TABLE u LIKE t WITH ROLLUP (r)", "LIKE ... WITH ROLLUP"),
        ("ALTER TABLE t SWAP WITH u", "ALTER TABLE ... SWAP WITH"),
        ("REPLACE INTO t VALUES (1)", "REPLACE"),
        ("INSERT IGNORE INTO t VALUES (1)", "INSERT IGNORE"),
        ("INSERT INTO t VALUES (1) ON DUPLICATE KEY UPDATE a = 1", "ON DUPLICATE KEY UPDATE"),
        ("INSERT OVERWRITE TABLE t PARTITION (*) SELECT 1", "PARTITION (*)"),
        ("DELETE FROM t LIMIT 1", "DELETE ... LIMIT"),
        ("UPDATE t SET a = 1 ORDER BY a", "UPDATE ... ORDER BY"),
        ("BEGIN WITH LABEL l", "BEGIN WITH LABEL"),
        ("SET PASSWORD FOR root@localhost = 's'", "a host other than '%'"),
        ("CREATE TABLE t (a BIGINT AUTO_INCREMENT)", "column 'a': AUTO_INCREMENT"),
        ("CREATE TABLE t (a INT, b INT AS a + 1)", "a generated column"),
        ("CREATE TABLE t (a MAP<INT, INT>)", "the type MAP"),
        ("CREATE TABLE t (a STRING DEFAULT (uuid()))", "DEFAULT uuid()"),
        ("CREATE TABLE t (a STRING, INDEX i (a) USING INVERTED)", "USING INVERTED"),
        ("CREATE TABLE t (a INT) ENGINE=mysql", "ENGINE = MYSQL"),
        ("CREATE TABLE t (a INT) DEFAULT CHARSET=latin1", "the character set 'latin1'"),
        ("CREATE TABLE t (a BIGINT) PARTITION BY from_unixtime(a)", "from_unixtime()"),
        ("CREATE TABLE t (a BIGINT) PARTITION BY date_trunc('day', from_unixtime(a))", "from_unixtime()"),
        ("CREATE VIEW v AS SELECT ?", "a parameter in a view"),
    ] {
        assert_refused(sql, feature);
    }
}

#[test]
fn a_mistake_in_a_jobs_properties_shows_no_secret() {
    for start in ["CREATE SYNC j (FROM d.*) FROM MYSQL", "ALTER ROUTINE LOAD FOR j FROM KAFKA"] {
        for rest in [
            r#"("password" "s3cret")"#,
            "('password' s3cret)",
            "('password' = 'it's3cret)",
            "('password' = 'a', 'b' 's3cret')",
            "('password' = 'a') 's3cret'",
        ] {
            let error = error_of(&format!("{start} {rest}"));
            assert!(error.kind == ErrorKind::Syntax && !error.message.contains("s3cret"), "{rest}: {error}");
        }
    }
}

#[test]
fn changes_of_members() {
    let cases = [
        ("ALTER SYSTEM ADD OBSERVER \"h:1\", 7", SystemAction::AddFrontend),
        ("alter system decommission backend 'h:1', '7'", SystemAction::Decommission),
        ("CANCEL DECOMMISSION BACKEND 'h:1', 7", SystemAction::CancelDecommission),
        ("ALTER SYSTEM DROP BACKEND 'h:1', 7", SystemAction::DropBackend { force: false }),
        ("ALTER SYSTEM DROP BACKEND 'h:1', 7 FORCE", SystemAction::DropBackend { force: true }),
    ];
    for (sql, action) in cases {
        assert_eq!(parse(sql), Statement::System { action, nodes: vec!["h:1".into(), "7".into()] }, "{sql}");
    }
    for sql in ["ALTER SYSTEM DROP BACKEND", "ALTER SYSTEM DROP FOLLOWER 7 FORCE", "SHOW TABLET -1"] {
        assert_eq!(error_of(sql).kind, ErrorKind::Syntax, "{sql}");
    }
}
