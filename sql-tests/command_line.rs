//! The `staffa` command as a newcomer runs it.

use tempfile::TempDir;

use crate::process::{Process, wait_for};
use crate::server::{Server, Shape};

#[test]
fn the_demo_prints_the_known_answers() {
    let data_dir = TempDir::new().unwrap();
    let mut demo = Process::spawn(&["demo", "--exit"], data_dir.path());
    assert!(wait_for("the demo to end", || demo.exit_status()).success());
    let printed = demo.stdout().replace(',', "");
    for (origin, flights) in [("EWR", "120835"), ("JFK", "111279"), ("LGA", "104662")] {
        assert!(printed.lines().any(|line| line.contains(origin) && line.contains(flights)), "{printed}");
    }
}

#[test]
fn a_second_server_refuses_a_folder_in_use() {
    let (mut server, mut client) = Server::with_database(Shape::Alone);
    client.run("CREATE TABLE t (id INT)");
    client.run("INSERT INTO t VALUES (1)");
    let data_dir = server.frontends[0].data_dir();
    let mut second = Process::spawn(&["serve"], data_dir);
    let status = wait_for("the second server to stop", || {
        assert_eq!(second.stdout(), "");
        second.exit_status()
    });
    assert!(!status.success() && second.stderr().contains(data_dir.to_str().unwrap()));
    client.run("INSERT INTO t VALUES (2)");
    server.restart();
    assert_eq!(server.ports.client_in("test").lines("SELECT id FROM t ORDER BY id"), ["1", "2"]);
}

#[test]
fn an_address_beyond_loopback_needs_a_password_before_any_port_opens() {
    let data_dir = TempDir::new().unwrap();
    let mut server = Process::spawn(&["serve", "--listen", "192.0.2.1"], data_dir.path());
    assert!(server.failure().contains("needs a root password"));
}
