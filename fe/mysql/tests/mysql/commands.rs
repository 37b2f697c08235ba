//! The small commands, and what happens to unknown ones.

use mysql_common::constants::Command::*;

use crate::mock::Mock;
use crate::raw::{EOF, OK, Raw, error_code};

#[tokio::test]
async fn unknown_commands_and_bad_text_are_refused_without_closing() {
    let mock = Mock::start().await;
    let mut client = Raw::logged_in(&mock).await;
    for command in [COM_SLEEP, COM_CREATE_DB, COM_REFRESH, COM_DEBUG, COM_BINLOG_DUMP, COM_STMT_BULK_EXECUTE] {
        assert_eq!(error_code(&client.ask(command, b"").await), Some(1047));
    }
    for command in [COM_QUERY, COM_STMT_PREPARE, COM_INIT_DB, COM_FIELD_LIST] {
        assert_eq!(error_code(&client.ask(command, b"caf\xE9").await), Some(1300));
    }
    client.sequence = 0;
    client.send(b"").await;
    assert_eq!(error_code(&client.read().await), Some(1835));
    client.command(COM_QUIT, b"").await;
    assert_eq!(client.rest().await, b"");
}

#[tokio::test]
async fn every_statement_reaches_the_session() {
    let mock = Mock::start().await;
    let mut client = Raw::logged_in(&mock).await;
    for sql in ["SELECT @@max_allowed_packet", "USE shop"] {
        assert!(client.ask(COM_QUERY, sql).await.ends_with(format!("cannot run {sql}").as_bytes()));
    }
    assert!(client.ask(COM_PROCESS_KILL, 7u32.to_le_bytes()).await.ends_with(b"cannot run KILL CONNECTION 7"));
    assert_eq!(client.ask(COM_INIT_DB, "shop").await, OK);
    assert_eq!(error_code(&client.ask(COM_INIT_DB, "absent").await), Some(1049));
}

#[tokio::test]
async fn set_option_switches_multi_statements() {
    let mock = Mock::start().await;
    let mut client = Raw::logged_in(&mock).await;
    for option in [None, Some(0u16), Some(1)] {
        if let Some(option) = option {
            assert_eq!(client.ask(COM_SET_OPTION, option.to_le_bytes()).await, EOF);
        }
        let first = client.ask(COM_QUERY, "length;length").await;
        if option == Some(0) {
            assert_eq!([first, client.read().await], [[0, 6, 0, 10, 0, 0, 0], [0, 6, 0, 2, 0, 0, 0]]);
        } else {
            assert_eq!(error_code(&first), Some(1064));
        }
    }
    assert_eq!(error_code(&client.ask(COM_SET_OPTION, [2, 0]).await), Some(1047));
}

#[tokio::test]
async fn a_reset_restores_autocommit_and_closes_statements() {
    let mock = Mock::start().await;
    let mut client = Raw::logged_in(&mock).await;
    let id = client.prepare("count 1").await;
    assert_eq!(client.ask(COM_QUERY, "manual").await, [0; 7]);
    client.ask(COM_QUERY, "count 1").await;
    assert_eq!([client.list().await.1, client.list().await.1], [[0xFE, 0, 0, 0, 0]; 2]);
    assert_eq!(client.ask(COM_RESET_CONNECTION, b"").await, OK);
    assert_ne!(client.prepare("count 1").await, id);
    assert_eq!(error_code(&client.ask(COM_STMT_RESET, id).await), Some(1243));
}

#[tokio::test]
async fn field_list_gives_columns_and_keeps_the_name_a_name() {
    let mock = Mock::start().await;
    let mut client = Raw::logged_in(&mock).await;
    client.command(COM_FIELD_LIST, "a`;b\0").await;
    let (columns, end) = client.list().await;
    assert_eq!((columns.len(), &end[..]), (1, &EOF[..]));
    assert!(columns[0].starts_with(b"\x03def\x04shop\x05sales") && columns[0].ends_with(&[0xFB]));
    assert_eq!(mock.log()[1], "prepare SELECT * FROM `a``;b`");
    assert_eq!(error_code(&client.ask(COM_FIELD_LIST, "t\0a%").await), Some(1235));
}

#[tokio::test]
async fn statistics_count_connections() {
    let mock = Mock::start().await;
    let (mut client, _other) = (Raw::logged_in(&mock).await, Raw::logged_in(&mock).await);
    let line = String::from_utf8(client.ask(COM_STATISTICS, b"").await).unwrap();
    assert!(line.starts_with("Uptime: ") && line.ends_with("  Threads: 2"), "{line}");
}
