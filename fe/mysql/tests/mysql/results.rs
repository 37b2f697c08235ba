//! Result sets: values in both encodings, column metadata, streaming, errors and multi-statements.

use mysql_async::prelude::Queryable;
use mysql_async::{Row, Value};
use mysql_common::constants::ColumnType::*;
use mysql_common::constants::{ColumnFlags, Command};

use crate::mock::{Mock, SAMPLES, code_of};
use crate::raw::{EOF, OK, Raw, error_code};

#[tokio::test]
async fn text_rows_hold_every_type() {
    let mock = Mock::start().await;
    let mut driver = mock.driver().await;
    let rows: Vec<Row> = driver.query("types").await.unwrap();
    for (column, (data_type, texts)) in SAMPLES[..15].iter().enumerate() {
        let cells: Vec<Value> = rows.iter().map(|row| row[column].clone()).collect();
        assert_eq!(cells, [texts[0].into(), texts[1].into(), Value::NULL], "{data_type}");
    }
    assert!(rows.iter().all(|row| row[15] == Value::NULL));
    assert_eq!(driver.query::<f64, _>("extremes").await.unwrap(), [f64::MIN, 5e-324]);
}

#[tokio::test]
async fn binary_rows_hold_every_type() {
    let mock = Mock::start().await;
    let rows: Vec<Row> = mock.driver().await.exec("types", ()).await.unwrap();
    let text = |column: usize| SAMPLES[column].1.map(Value::from);
    let expected = [
        [0, 1].map(Value::Int),
        [-128, 127].map(Value::Int),
        [-32768, 32767].map(Value::Int),
        [-2147483648, 2147483647].map(Value::Int),
        [i64::MIN, i64::MAX].map(Value::Int),
        text(5),
        [-1.5, 0.25].map(Value::Float),
        [-2.5, 0.1].map(Value::Double),
        text(8),
        text(9),
        text(10),
        text(11),
        text(12),
        [Value::Date(0, 1, 1, 0, 0, 0, 0), Value::Date(9999, 12, 31, 0, 0, 0, 0)],
        [Value::Date(1969, 12, 31, 23, 59, 59, 999_999), Value::Date(2030, 6, 1, 2, 0, 0, 0)],
        [Value::NULL, Value::NULL],
    ];
    for (column, [first, second]) in expected.into_iter().enumerate() {
        assert_eq!(rows.iter().map(|row| row[column].clone()).collect::<Vec<_>>(), [first, second, Value::NULL]);
    }
}

#[tokio::test]
async fn columns_are_described_truly() {
    let mock = Mock::start().await;
    let mut driver = mock.driver().await;
    let columns = driver.query_first::<Row, _>("types").await.unwrap().unwrap().columns();
    let shapes = columns.iter().map(|c| (c.column_type(), c.column_length(), c.decimals(), c.character_set()));
    let expected = [
        (MYSQL_TYPE_TINY, 1, 0, 63),
        (MYSQL_TYPE_TINY, 4, 0, 63),
        (MYSQL_TYPE_SHORT, 6, 0, 63),
        (MYSQL_TYPE_LONG, 11, 0, 63),
        (MYSQL_TYPE_LONGLONG, 20, 0, 63),
        (MYSQL_TYPE_STRING, 160, 0, 45),
        (MYSQL_TYPE_FLOAT, 12, 31, 63),
        (MYSQL_TYPE_DOUBLE, 22, 31, 63),
        (MYSQL_TYPE_NEWDECIMAL, 14, 2, 63),
        (MYSQL_TYPE_STRING, 12, 0, 45),
        (MYSQL_TYPE_VAR_STRING, 160, 0, 45),
        (MYSQL_TYPE_BLOB, 8, 0, 63),
        (MYSQL_TYPE_STRING, 4 << 20, 0, 45),
        (MYSQL_TYPE_DATE, 10, 0, 63),
        (MYSQL_TYPE_DATETIME, 26, 6, 63),
        (MYSQL_TYPE_NULL, 0, 0, 63),
    ];
    assert_eq!(shapes.collect::<Vec<_>>(), expected);
    assert_eq!(columns[10].flags(), ColumnFlags::empty());
    assert_eq!(columns[11].flags(), ColumnFlags::BLOB_FLAG | ColumnFlags::BINARY_FLAG);

    let column = &driver.prep("count 1").await.unwrap().columns()[0];
    let names =
        [column.schema_str(), column.table_str(), column.org_table_str(), column.name_str(), column.org_name_str()];
    assert_eq!(names, ["shop", "sales", "sales", "n", "n"]);
    assert!(column.flags().contains(ColumnFlags::NOT_NULL_FLAG));
}

#[tokio::test]
async fn results_of_any_length_arrive_whole() {
    let mock = Mock::start().await;
    let mut driver = mock.driver().await;
    for count in [0, 1, 1000, 30_001] {
        let (sql, expected) = (format!("count {count}"), (0..count).collect::<Vec<i64>>());
        assert_eq!(driver.query::<i64, _>(&sql).await.unwrap(), expected);
        assert_eq!(driver.exec::<i64, _, _>(&sql, ()).await.unwrap(), expected);
    }
}

#[tokio::test]
async fn older_clients_get_eof_packets() {
    let mock = Mock::start().await;
    let mut client = Raw::logged_in(&mock).await;
    assert_eq!(client.ask(Command::COM_QUERY, "count 2").await, [1]);
    assert_eq!(client.list().await.1, EOF);
    assert_eq!(client.list().await, (vec![b"\x010".to_vec(), b"\x011".to_vec()], EOF.to_vec()));
}

#[tokio::test]
async fn an_error_carries_its_code_state_and_message() {
    let mock = Mock::start().await;
    let mut client = Raw::logged_in(&mock).await;
    let expected = [&[0xFF], &1146u16.to_le_bytes()[..], "#42S02no table é".as_bytes()].concat();
    assert_eq!(client.ask(Command::COM_QUERY, "unknown_table").await, expected);
    assert_eq!(error_code(&client.ask(Command::COM_QUERY, "fail_after 0").await), Some(3024));
}

#[tokio::test]
async fn a_failure_or_panic_ends_the_result_and_not_the_connection() {
    let mock = Mock::start().await;
    let mut client = Raw::logged_in(&mock).await;
    for (sql, code) in [("fail_after 20000", 3024), ("panic_after 20000", 1815)] {
        client.ask(Command::COM_QUERY, sql).await;
        client.list().await;
        let (rows, end) = client.list().await;
        assert_eq!((rows.len(), error_code(&end)), (20_000, Some(code)));
        assert_eq!(client.ask(Command::COM_PING, b"").await, OK);
    }
    let mut driver = mock.driver().await;
    for sql in ["panic", "mistyped", "panic_after 5"] {
        assert_eq!(code_of(driver.query_drop(sql).await), 1815);
        assert_eq!(code_of(driver.exec_drop(sql, ()).await), 1815);
    }
    assert_eq!(driver.query::<i64, _>("count 1").await.unwrap(), [0]);
}

#[tokio::test]
async fn multi_statements_run_in_order_until_one_fails() {
    let mock = Mock::start().await;
    let mut driver = mock.driver().await;
    let mut results = driver.query_iter("count 2;insert 70000;count 1").await.unwrap();
    assert_eq!(results.collect::<i64>().await.unwrap(), [0, 1]);
    assert_eq!((results.affected_rows(), &*results.info()), (70_000, "{'label':'l'}"));
    assert!(results.collect::<i64>().await.unwrap().is_empty());
    assert_eq!(results.collect::<i64>().await.unwrap(), [0]);
    assert!(results.is_empty());
    assert_eq!(code_of(driver.query_drop("insert 1;unknown_table;panic").await), 1146);
    driver.ping().await.unwrap();
}
