//! Passwords under both plugins, the switch between them, changing user, and limits before login.

use mysql_async::{ChangeUserOpts, Conn};
use mysql_common::constants::{CapabilityFlags, Command};
use mysql_common::scramble::{scramble_native, scramble_sha256};

use crate::mock::{Mock, code_of};
use crate::raw::{CAPABILITIES, NATIVE, OK, Raw, login_packet};

const CACHING_SHA2: &str = "caching_sha2_password";

#[tokio::test]
async fn only_the_right_password_opens_a_session() {
    let mock = Mock::start().await;
    for (user, password) in [("ada", "wrong"), ("ada", ""), ("root", "secret"), ("nobody", ""), ("nobody", "secret")] {
        assert_eq!(code_of(Conn::new(mock.options().user(Some(user)).pass(Some(password))).await), 1045);
    }
    assert!(mock.log().is_empty());
    let ada = Conn::new(mock.options().user(Some("ada")).pass(Some("secret")).db_name(Some("shop"))).await.unwrap();
    assert_eq!((ada.id(), ada.server_version()), (6, (8, 0, 33)));
    assert_eq!(mock.log(), ["open 6 ada", "use shop"]);
}

#[tokio::test]
async fn a_database_that_cannot_be_used_fails_the_login() {
    let mock = Mock::start().await;
    assert_eq!(code_of(Conn::new(mock.options().db_name(Some("absent"))).await), 1049);
    assert_eq!(code_of(Conn::new(mock.options().db_name(Some("panic"))).await), 1815);
}

#[tokio::test]
async fn a_proof_is_good_for_one_connection_and_only_whole() {
    let mock = Mock::start().await;
    let (mut first, mut second) = (Raw::greeted(&mock).await, Raw::greeted(&mock).await);
    assert!(first.nonce.len() == 20 && first.nonce.iter().all(u8::is_ascii_graphic));
    let proof = scramble_native(&first.nonce, b"secret").unwrap();
    second.send(&login_packet(CAPABILITIES, "ada", &proof, NATIVE)).await;
    second.expect_farewell(1045).await;
    first.send(&login_packet(CAPABILITIES, "ada", &[&proof[..], b"x"].concat(), NATIVE)).await;
    first.expect_farewell(1045).await;
}

#[tokio::test]
async fn caching_sha2_takes_the_fast_path() {
    let mock = Mock::start().await;
    let mut client = Raw::greeted(&mock).await;
    let proof = scramble_sha256(&client.nonce, b"secret").unwrap();
    client.send(&login_packet(CAPABILITIES, "ada", &proof, CACHING_SHA2)).await;
    assert_eq!([client.read().await, client.read().await], [&[1, 3][..], &OK]);

    let mut client = Raw::greeted(&mock).await;
    let proof = scramble_sha256(&client.nonce, b"wrong").unwrap();
    client.send(&login_packet(CAPABILITIES, "ada", &proof, CACHING_SHA2)).await;
    client.expect_farewell(1045).await;
}

async fn switched(mock: &Mock, user: &str, first_proof: &[u8], offered: &str, expected: &str) -> Raw {
    let mut client = Raw::greeted(mock).await;
    client.send(&login_packet(CAPABILITIES, user, first_proof, offered)).await;
    assert_eq!(client.read().await, [&[0xFE], expected.as_bytes(), &[0], &client.nonce, &[0]].concat());
    client
}

#[tokio::test]
async fn a_client_that_waits_or_offers_another_plugin_is_switched() {
    let mock = Mock::start().await;
    let mut client = switched(&mock, "ada", b"", CACHING_SHA2, CACHING_SHA2).await;
    client.send(&scramble_sha256(&client.nonce, b"secret").unwrap()).await;
    assert_eq!([client.read().await, client.read().await], [&[1, 3][..], &OK]);

    let mut client = switched(&mock, "root", b"", CACHING_SHA2, CACHING_SHA2).await;
    client.send(&[0]).await;
    assert_eq!(client.read().await, OK);

    let mut client = switched(&mock, "ada", b"not empty", "sha256_password", NATIVE).await;
    client.send(&scramble_native(&client.nonce, b"secret").unwrap()).await;
    assert_eq!(client.read().await, OK);
}

#[tokio::test]
async fn changing_user_checks_the_password_and_closes_the_old_session_first() {
    let mock = Mock::start().await;
    let mut driver = mock.driver().await;
    let ada = |password: &str| ChangeUserOpts::new().with_user(Some("ada".into())).with_pass(Some(password.into()));
    driver.change_user(ada("secret").with_db_name(Some("shop".into()))).await.unwrap();
    assert_eq!(mock.log(), ["open 1 root", "close", "open 1 ada", "use shop"]);
    assert_eq!(code_of(driver.change_user(ada("wrong")).await), 1045);

    let mut client = Raw::logged_in(&mock).await;
    client.command(Command::COM_CHANGE_USER, b"ada\0\0\0").await;
    client.expect_farewell(1045).await;
}

#[tokio::test]
async fn tls_and_old_protocols_are_refused() {
    let mock = Mock::start().await;
    for capabilities in [CAPABILITIES | CapabilityFlags::CLIENT_SSL, CapabilityFlags::CLIENT_LONG_PASSWORD] {
        let mut client = Raw::greeted(&mock).await;
        client.send(&login_packet(capabilities, "", b"", "")[..32]).await;
        client.expect_farewell(1043).await;
    }
}

#[tokio::test]
async fn a_large_login_packet_is_refused_from_its_header() {
    let mock = Mock::start().await;
    let mut client = Raw::greeted(&mock).await;
    client.write(&[1, 0, 1, 1]).await;
    client.sequence = 2;
    client.expect_farewell(1153).await;
}

#[tokio::test]
async fn a_client_that_never_logs_in_is_dropped_and_an_idle_one_is_not() {
    let mock = Mock::start().await;
    let mut idle = Raw::logged_in(&mock).await;
    Raw::greeted(&mock).await.expect_farewell(1159).await;
    assert_eq!(idle.ask(Command::COM_PING, b"").await, OK);
}
