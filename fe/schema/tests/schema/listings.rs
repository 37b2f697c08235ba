//! `SHOW` and information_schema.

use staffa_common::ErrorKind;
use staffa_schema::system_table;

use crate::{Server, lines};

async fn server() -> Server {
    let server = Server::start().await;
    let table = "CREATE TABLE t (k DATE, s VARCHAR(8) DEFAULT 'x' COMMENT 'c', n DECIMAL(9, 2)) PRIMARY KEY (k) COMMENT 'tc' \
        PARTITION BY RANGE (k) (PARTITION p VALUES LESS THAN ('2030-01-01')) DISTRIBUTED BY HASH (k) BUCKETS 3 \
        PROPERTIES ('replication_num' = '1')";
    server.run(table).await;
    server.run("CREATE VIEW v AS SELECT 1").await;
    server
}

#[tokio::test]
async fn show_statements() {
    let server = server().await;
    let cases: &[(&str, &str, &[&str])] = &[
        ("SHOW SCHEMAS", "Database", &["d", "information_schema"]),
        ("SHOW FULL TABLES FROM d", "Tables_in_d, Table_type", &["t|BASE TABLE", "v|VIEW"]),
        (
            "DESC t",
            "Field, Type, Null, Key, Default, Extra",
            &["k|date|NO|true|NULL|", "s|varchar(8)|YES|false|x|", "n|decimal(9,2)|YES|false|NULL|"],
        ),
        ("SHOW FULL COLUMNS FROM t", "Collation, Null, Comment", &["NULL|NO|", "utf8_general_ci|YES|c", "NULL|YES|"]),
        ("DESC information_schema.KEYWORDS", "Field", &["WORD", "RESERVED"]),
        (
            "SHOW KEYS FROM t",
            "Table, Non_unique, Key_name, Seq_in_index, Column_name, Visible",
            &["t|0|PRIMARY|1|k|YES"],
        ),
        (
            "SHOW TABLE STATUS",
            "Name, Engine, Rows, Create_time, Comment",
            &["t|OLAP|0|1970-01-01 00:00:00|tc", "v|NULL|NULL|NULL|"],
        ),
        ("SHOW PARTITIONS FROM t", "PartitionName, PartitionKey, Buckets, ReplicationNum, RowCount", &["p|`k`|3|1|0"]),
        ("SHOW CREATE DATABASE d", "Create Database", &["CREATE DATABASE `d`"]),
        (
            "SHOW PROCESSLIST",
            "Id, Command, Time, Info",
            &["1|Sleep|2|NULL", "2|Query|2|(hidden, since it may hold a password)", "3|Query|2|SELECT 1"],
        ),
        ("SHOW GLOBAL STATUS", "Variable_name, Value", &["Threads_connected|3", "Threads_running|2"]),
        ("SHOW CHARSET", "Charset, Default collation", &["utf8|utf8_general_ci", "utf8mb4|utf8mb4_general_ci"]),
        ("SHOW COLLATION", "Id", &["33", "45"]),
        ("SHOW CATALOGS", "Catalog", &["default_catalog"]),
        ("SHOW ENGINES", "Engine", &["OLAP"]),
        ("SHOW WARNINGS", "Message", &[]),
        ("SHOW PLUGINS", "Name", &[]),
    ];
    for (sql, columns, expected) in cases {
        assert_eq!(server.show(sql, columns), *expected, "{sql}");
    }
    assert!(server.show("SHOW VARIABLES", "Variable_name, Value").contains(&"tx_isolation|REPEATABLE-READ".to_owned()));
    assert_eq!(server.plan("SHOW TABLES FROM e").err().unwrap().kind, ErrorKind::UnknownDatabase);
    assert_eq!(server.plan("DESC e").err().unwrap().kind, ErrorKind::UnknownTable);
}

#[tokio::test]
async fn filters_become_a_query() {
    let server = server().await;
    let query = |sql| server.plan(sql).unwrap().query.map(|query| query.to_string());
    assert_eq!(query("SHOW TABLES"), None);
    assert_eq!(query("SHOW VARIABLES LIKE 'SQL%'").unwrap(), "SELECT * FROM __show WHERE `Variable_name` LIKE 'sql%'");
    assert_eq!(
        query("SHOW PARTITIONS FROM t WHERE RowCount > 1 ORDER BY PartitionId DESC LIMIT 1").unwrap(),
        "SELECT * FROM __show WHERE RowCount > 1 ORDER BY PartitionId DESC LIMIT 1"
    );
}

#[tokio::test]
async fn information_schema() {
    let server = server().await;
    let read = |table: &str| server.in_context(|context| system_table(table, context));
    let cases: &[(&str, &str, &[&str])] = &[
        ("TABLES", "TABLE_NAME, TABLE_TYPE, TABLE_ROWS, TABLE_COMMENT", &["t|BASE TABLE|0|tc", "v|VIEW|NULL|"]),
        (
            "Columns",
            "COLUMN_NAME, ORDINAL_POSITION, DATA_TYPE, COLUMN_KEY, NUMERIC_PRECISION, NUMERIC_SCALE, COLUMN_SIZE",
            &[
                "k|1|date|PRI|NULL|NULL|NULL",
                "s|2|varchar||NULL|NULL|8",
                "n|3|decimal||9|2|9",
                "a|1|int||10|0|10",
                "b|2|varchar||NULL|NULL|1048576",
            ],
        ),
        ("views", "TABLE_NAME, VIEW_DEFINITION", &["v|SELECT 1"]),
        (
            "partitions",
            "PARTITION_NAME, PARTITION_METHOD, PARTITION_DESCRIPTION, TABLE_ROWS",
            &[r#"p|RANGE|LESS THAN ("2030-01-01")|0"#],
        ),
        (
            "tables_config",
            "TABLE_MODEL, PRIMARY_KEY, DISTRIBUTE_BUCKET, PROPERTIES",
            &[r#"PRIMARY_KEYS|`k`|3|{"replication_num":"1"}"#],
        ),
        ("statistics", "TABLE_NAME, INDEX_NAME, COLUMN_NAME", &["t|PRIMARY|k"]),
        ("key_column_usage", "CONSTRAINT_NAME, COLUMN_NAME, REFERENCED_TABLE_NAME", &["PRIMARY|k|NULL"]),
        ("table_constraints", "TABLE_NAME, CONSTRAINT_TYPE", &["t|PRIMARY KEY"]),
        ("materialized_views", "TABLE_NAME", &[]),
    ];
    for (table, columns, expected) in cases {
        let rows = lines(&read(table).unwrap(), &format!("TABLE_SCHEMA, {columns}"));
        assert_eq!(rows.iter().filter_map(|row| row.strip_prefix("d|")).collect::<Vec<_>>(), *expected, "{table}");
    }
    for name in server.show("SHOW TABLES FROM information_schema", "Tables_in_information_schema") {
        assert!(
            read(&name).unwrap().schema().fields().iter().all(|field| *field.name() == field.name().to_uppercase())
        );
    }
    assert!(read("t").is_none());
}
