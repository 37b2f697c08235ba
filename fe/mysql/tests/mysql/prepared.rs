//! Prepared statements: parameters of every form, long data, cursors and limits.

use mysql_async::prelude::Queryable;
use mysql_async::{Row, Value as Sent};
use mysql_common::constants::ColumnType::{self, *};
use mysql_common::constants::Command::*;
use mysql_common::constants::{CapabilityFlags, StatusFlags};
use staffa_common::session::{MAX_PACKET_BYTES, Parameter};
use staffa_common::text::format_value;

use crate::mock::Mock;
use crate::raw::{CAPABILITIES, OK, Raw, error_code, frames};

pub fn execution(id: [u8; 4], cursor: bool, parameters: &[u8]) -> Vec<u8> {
    [&id[..], &[cursor.into(), 1, 0, 0, 0], parameters].concat()
}

/// Each parameter that reached the session, as "TYPE value".
fn received(mock: &Mock) -> Vec<String> {
    let describe = |Parameter { data_type, value }| format!("{data_type} {}", format_value(&value, data_type));
    mock.parameters().into_iter().map(|parameter| describe(parameter).replace("(1048576)", "")).collect()
}

async fn execute(client: &mut Raw, mock: &Mock, id: [u8; 4], parameters: &[u8]) -> Result<Vec<String>, u16> {
    if let Some(code) = error_code(&client.ask(COM_STMT_EXECUTE, execution(id, false, parameters)).await) {
        return Err(code);
    }
    client.list().await;
    assert_eq!(client.list().await.0.len(), 1);
    Ok(received(mock))
}

#[tokio::test]
async fn a_drivers_parameters_keep_their_values() {
    let mock = Mock::start().await;
    let cases = [
        (Sent::NULL, "NULL NULL"),
        (Sent::Int(i64::MIN), "BIGINT -9223372036854775808"),
        (Sent::UInt(7), "BIGINT 7"),
        (Sent::UInt(u64::MAX), "LARGEINT 18446744073709551615"),
        (Sent::Float(1.5), "FLOAT 1.5"),
        (Sent::Double(-0.1), "DOUBLE -0.1"),
        (Sent::from("é'; --"), "VARCHAR é'; --"),
        (Sent::Date(2030, 6, 1, 2, 3, 4, 5), "DATETIME 2030-06-01 02:03:04.000005"),
        (Sent::NULL, "NULL NULL"),
        (Sent::Date(1, 1, 1, 0, 0, 0, 0), "DATETIME 0001-01-01 00:00:00"),
        (Sent::Date(0, 0, 0, 0, 0, 0, 0), "VARCHAR 0000-00-00 00:00:00"),
        (Sent::Date(2030, 2, 30, 0, 0, 0, 0), "VARCHAR 2030-02-30 00:00:00"),
        (Sent::Time(true, 34, 22, 59, 59, 1), "VARCHAR -838:59:59.000001"),
        (Sent::Time(false, 0, 0, 0, 0, 0), "VARCHAR 00:00:00"),
    ];
    let (values, expected): (Vec<Sent>, Vec<&str>) = cases.into_iter().unzip();
    let mut driver = mock.driver().await;
    let row: Row = driver.exec_first("?".repeat(values.len()), values.clone()).await.unwrap().unwrap();
    assert_eq!(received(&mock), expected);
    assert_eq!(row[7], values[7]);

    // The driver sends the second of these as long data.
    for bytes in [vec![0xFF, 0], vec![0xFF; 17 << 20]] {
        assert!(driver.exec_first("?", (&bytes,)).await.unwrap() == Some(bytes));
    }
    driver.exec_drop("insert 3", ()).await.unwrap();
    assert_eq!(driver.affected_rows(), 3);
}

#[tokio::test]
async fn narrow_unsigned_decimal_and_malformed_parameters() {
    let mock = Mock::start().await;
    let mut client = Raw::logged_in(&mock).await;
    let id = client.prepare("?").await;
    let cases: [(ColumnType, u8, &[u8], Option<&str>); 21] = [
        (MYSQL_TYPE_TINY, 0, &[0xFF], Some("TINYINT -1")),
        (MYSQL_TYPE_TINY, 0x80, &[0xFF], Some("SMALLINT 255")),
        (MYSQL_TYPE_SHORT, 0, &[0, 0x80], Some("SMALLINT -32768")),
        (MYSQL_TYPE_SHORT, 0x80, &[0, 0x80], Some("INT 32768")),
        (MYSQL_TYPE_LONG, 0x80, &[0xFF; 4], Some("BIGINT 4294967295")),
        (MYSQL_TYPE_NEWDECIMAL, 0, b"\x07-12.340", Some("DECIMAL(5,3) -12.340")),
        (MYSQL_TYPE_NEWDECIMAL, 0, b"\x040.05", Some("DECIMAL(2,2) 0.05")),
        (MYSQL_TYPE_NEWDECIMAL, 0, b"\x061.5E-3", Some("DECIMAL(4,4) 0.0015")),
        (MYSQL_TYPE_DECIMAL, 0, b"\x041E+3", Some("DECIMAL(4,0) 1000")),
        (MYSQL_TYPE_DATE, 0, &[4, 0xEE, 7, 2, 28], Some("DATE 2030-02-28")),
        (MYSQL_TYPE_DATE, 0, &[0], Some("VARCHAR 0000-00-00")),
        (MYSQL_TYPE_BLOB, 0, b"\x02ab", Some("VARBINARY ab")),
        (MYSQL_TYPE_NEWDECIMAL, 0, b"\x03abc", None),
        (MYSQL_TYPE_NEWDECIMAL, 0, b"\x051E-39", None),
        (MYSQL_TYPE_NEWDECIMAL, 0, b"\x041E38", None),
        (MYSQL_TYPE_LONGLONG, 0, &[1, 2, 3], None),
        (MYSQL_TYPE_DOUBLE, 0, &[0xFF; 8], None),
        (MYSQL_TYPE_DATETIME, 0, &[5, 1, 1, 1, 1, 1], None),
        (MYSQL_TYPE_VAR_STRING, 0, &[0xFE, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF], None),
        (MYSQL_TYPE_GEOMETRY, 0, b"\x01x", None),
        (MYSQL_TYPE_UNKNOWN, 0, b"", None),
    ];
    for (wire_type, flags, bytes, expected) in cases {
        let result = execute(&mut client, &mock, id, &[&[0, 1, wire_type as u8, flags], bytes].concat()).await;
        assert_eq!(result, expected.map(|text| vec![text.to_owned()]).ok_or(1210), "{wire_type:?} {bytes:?}");
    }
}

#[tokio::test]
async fn types_that_are_not_resent_are_remembered() {
    let mock = Mock::start().await;
    let mut client = Raw::logged_in(&mock).await;
    let id = client.prepare("??").await;
    assert_eq!(execute(&mut client, &mock, id, &[0, 0, 5, 6]).await, Err(1210));
    assert_eq!(
        execute(&mut client, &mock, id, &[0, 1, 1, 0, 2, 0, 40, 41, 0]).await.unwrap(),
        ["TINYINT 40", "SMALLINT 41"]
    );
    assert_eq!(execute(&mut client, &mock, id, &[0, 0, 42, 43, 0]).await.unwrap(), ["TINYINT 42", "SMALLINT 43"]);
    assert_eq!(client.ask(COM_STMT_RESET, id).await, OK);
    assert_eq!(execute(&mut client, &mock, id, &[1, 0, 44, 0]).await.unwrap(), ["NULL NULL", "SMALLINT 44"]);
    client.command(COM_STMT_CLOSE, id).await;
    assert_eq!(execute(&mut client, &mock, id, &[0, 0, 42, 43, 0]).await, Err(1243));
}

#[tokio::test]
async fn long_data_lasts_for_one_execution_and_fails_there() {
    let mock = Mock::start().await;
    let mut client = Raw::logged_in(&mock).await;
    let id = client.prepare("??").await;
    let piece = |index: u8, data: &[u8]| [&id[..], &[index, 0], data].concat();
    let inline = [0, 1, 253, 0, 1, 0, 1, b'i', 7];

    client.command(COM_STMT_SEND_LONG_DATA, piece(0, b"caf\xC3")).await;
    client.command(COM_STMT_SEND_LONG_DATA, piece(0, b"\xA9")).await;
    assert_eq!(execute(&mut client, &mock, id, &[0, 1, 253, 0, 1, 0, 7]).await.unwrap(), ["VARCHAR café", "TINYINT 7"]);
    assert_eq!(execute(&mut client, &mock, id, &inline).await.unwrap(), ["VARCHAR i", "TINYINT 7"]);

    client.command(COM_STMT_SEND_LONG_DATA, piece(2, b"x")).await;
    assert_eq!(execute(&mut client, &mock, id, &inline).await, Err(1210));
    for bytes in [MAX_PACKET_BYTES / 2, MAX_PACKET_BYTES / 2, 1] {
        client.command(COM_STMT_SEND_LONG_DATA, piece(0, &vec![0; bytes])).await;
    }
    assert_eq!(execute(&mut client, &mock, id, &inline).await, Err(1153));

    client.command(COM_STMT_SEND_LONG_DATA, piece(0, b"dropped")).await;
    assert_eq!(client.ask(COM_STMT_RESET, id).await, OK);
    assert_eq!(execute(&mut client, &mock, id, &inline).await.unwrap(), ["VARCHAR i", "TINYINT 7"]);
}

#[tokio::test]
async fn open_statements_are_limited() {
    let mock = Mock::start().await;
    let mut client = Raw::logged_in(&mock).await;
    let first = client.prepare("insert").await;
    for _ in 0..16_381 / 100 {
        client.write(&frames(0, b"\x16insert").0.repeat(100)).await;
        for _ in 0..100 {
            client.sequence = 1;
            assert_eq!(client.read().await[0], 0);
        }
    }
    for _ in 0..16_381 % 100 {
        client.prepare("insert").await;
    }
    assert_eq!(error_code(&client.ask(COM_STMT_PREPARE, "insert").await), Some(1461));
    client.command(COM_STMT_CLOSE, first).await;
    client.prepare("insert").await;
}

#[tokio::test]
async fn a_cursor_gives_rows_as_they_are_fetched() {
    const OPEN: u8 = StatusFlags::SERVER_STATUS_CURSOR_EXISTS.bits() as u8 | 2;
    const DONE: u8 = StatusFlags::SERVER_STATUS_LAST_ROW_SENT.bits() as u8 | 2;
    let mock = Mock::start().await;
    for (count, fetches) in [(0, &[(0, DONE)][..]), (1500, &[(700, OPEN), (700, OPEN), (100, DONE)])] {
        let mut client = Raw::logged_in(&mock).await;
        let id = client.prepare(&format!("count {count}")).await;
        let fetch = [id, 700u32.to_le_bytes()].concat();
        assert_eq!(client.ask(COM_STMT_EXECUTE, execution(id, true, b"")).await, [1]);
        assert_eq!(client.list().await.1[3], OPEN);
        let mut numbers = Vec::new();
        for &expected in fetches {
            assert_eq!(client.ask(COM_PING, b"").await, OK);
            client.command(COM_STMT_FETCH, &fetch).await;
            let (rows, end) = client.list().await;
            assert_eq!((rows.len(), end[3]), expected);
            numbers.extend(rows.iter().map(|row| i64::from_le_bytes(row[2..].try_into().unwrap())));
        }
        assert_eq!(numbers, (0..count).collect::<Vec<_>>());
        assert_eq!(error_code(&client.ask(COM_STMT_FETCH, &fetch).await), Some(1421));
    }

    let mut client = Raw::logged_in_with(&mock, CAPABILITIES | CapabilityFlags::CLIENT_DEPRECATE_EOF).await;
    let id = client.ask(COM_STMT_PREPARE, "count 1").await[1..5].try_into().unwrap();
    client.read().await;
    client.ask(COM_STMT_EXECUTE, execution(id, true, b"")).await;
    assert_eq!(client.list().await.1, [0xFE, 0, 0, OPEN, 0, 0, 0]);
}

#[tokio::test]
async fn cursors_are_limited_and_end_with_their_statement() {
    let mock = Mock::start().await;
    let mut client = Raw::logged_in(&mock).await;
    let mut ids = Vec::new();
    for _ in 0..64 {
        let id = client.prepare("stall").await;
        client.ask(COM_STMT_EXECUTE, execution(id, true, b"")).await;
        client.list().await;
        ids.push(id);
    }
    let one_more = client.prepare("stall").await;
    assert_eq!(error_code(&client.ask(COM_STMT_EXECUTE, execution(one_more, true, b"")).await), Some(1461));
    mock.until_running(64).await;
    client.command(COM_STMT_CLOSE, ids[0]).await;
    client.ask(COM_STMT_RESET, ids[1]).await;
    mock.until_running(62).await;
    drop(client);
    mock.until_running(0).await;
}
