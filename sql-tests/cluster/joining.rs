//! Nodes join through any member, and find each other again after restarts.

use super::{assert_says, assert_whole, await_column, await_replicas, await_three_voters, fill, listing};
use crate::node::Node;
use crate::process::{Process, wait_for};
use crate::server::{Server, Shape};

#[test]
fn nodes_join_through_any_member_and_are_listed() {
    let founder = Node::start("fe", &["--zone", "a"]);
    let first = Node::start("be", &["--join", &founder.address(), "--zone", "a"]);
    let follower = Node::start("fe", &["--join", &first.address(), "--zone", "b"]);
    let second = Node::start("be", &["--join", &follower.address(), "--join", &first.address(), "--zone", "b"]);
    let mut client = follower.ports.client();

    let frontends = listing(&mut client, "SHOW FRONTENDS ORDER BY Zone");
    let backends = listing(&mut client, "SHOW BACKENDS ORDER BY Zone");
    assert_eq!((frontends.len(), backends.len(), &*frontends[0]["Role"]), (2, 2, "LEADER"));
    for (row, node) in frontends.iter().zip([&founder, &follower]) {
        let ports = [node.ports.mysql, node.ports.http, node.ports.rpc].map(|port| port.to_string());
        assert_eq!([&row["QueryPort"], &row["HttpPort"], &row["RpcPort"]], ports.each_ref());
        assert_eq!([&row["Id"], &row["IP"], &row["Alive"]], [&node.id, "127.0.0.1", "true"]);
    }
    for (row, node) in backends.iter().zip([&first, &second]) {
        assert_eq!(format!("{}:{}", row["IP"], row["HeartbeatPort"]), node.address());
        assert_eq!([&row["BackendId"], &row["Alive"], &row["ErrMsg"]], [&node.id, "true", ""]);
    }

    client.run("CREATE DATABASE test; USE test");
    fill(&mut client, "t", "");
    await_replicas(&mut client, "t", 12);
    await_column(&mut client, "SHOW BACKENDS", "TabletNum", &["6", "6"]);
    let tablets = listing(&mut client, &format!("SHOW TABLET FROM t WHERE BackendId = {}", second.id));
    assert_eq!(tablets.iter().map(|row| row["RowCount"].parse::<usize>().unwrap()).sum::<usize>(), super::ROWS);
    let tablet = listing(&mut client, &format!("SHOW TABLET {}", tablets[0]["TabletId"])).remove(0);
    assert_eq!([&tablet["DbName"], &tablet["TableName"]], ["test", "t"]);
    await_column(&mut client, &tablet["DetailCmd"], "BackendId", &[&first.id, &second.id]);
    await_column(&mut client, "SHOW PARTITIONS FROM t", "ReplicationNum", &["2"]);

    client.run(&format!("ALTER SYSTEM ADD BACKEND '{}', {}", first.address(), second.id));
    client.run(&format!("ALTER SYSTEM ADD FOLLOWER '{}'", follower.address()));
    assert_says(&client.error(&format!("ALTER SYSTEM ADD OBSERVER '{}'", first.address())).message, "--join");
    let (status, body) = first.ports.get("/api/sql");
    assert!(status == 404 && body.contains("frontend"), "{body}");
}

#[test]
fn what_one_frontend_changes_holds_at_once_on_the_others() {
    let server = Server::cluster(3, 0);
    for round in 0..12 {
        let [writer, reader] = [round % 3, (round + 1) % 3].map(|index| server.frontends[index].ports);
        let (old, new) = (if round == 0 { String::new() } else { format!("p{}", round - 1) }, format!("p{round}"));
        let changes =
            format!("CREATE DATABASE {new}; SET GLOBAL query_timeout = 9{round}; SET PASSWORD = PASSWORD('{new}')");
        writer.log_in(&old, None).unwrap().run(&changes);
        let seen = reader.log_in(&new, Some(&new)).unwrap().lines("SELECT @@query_timeout");
        assert_eq!(seen, [format!("9{round}")]);
    }
}

#[test]
fn a_new_node_waits_for_its_peer_and_stops_when_told() {
    let mut founder = Node::start("fe", &[]);
    founder.process.kill();
    let mut waiting = ["be", "fe", "fe"].map(|command| Node::spawn(command, &["--join", &founder.address()]));
    for node in &waiting {
        wait_for("a warning", || node.process.stderr().contains("waiting to join").then_some(()));
    }
    assert!(waiting[2].process.terminate().success());
    founder.respawn(&["--rpc-port", &founder.ports.rpc.to_string()]);
    waiting[..2].iter_mut().for_each(Node::await_health);
    await_column(&mut waiting[1].ports.client(), "SHOW BACKENDS", "BackendId", &[&waiting[0].id]);
}

#[test]
fn members_that_move_find_each_other_without_join() {
    let (mut server, mut client) = Server::with_database(Shape::Cluster);
    fill(&mut client, "t", "");
    await_three_voters(&mut client);
    let ids: Vec<String> = server.nodes().map(|node| node.id.clone()).collect();
    // The frontends meet again through the backends, and the backends then know only the frontends.
    server.frontends.iter_mut().for_each(|node| node.process.kill());
    server.frontends.iter_mut().rev().for_each(|node| node.respawn(&[]));
    server.await_health();
    let mut client = server.ports.client_in("test");
    await_column(&mut client, "SHOW FRONTENDS", "Alive", &["true"; 3]);
    server.backends.iter_mut().for_each(|node| node.respawn(&[]));
    server.await_health();
    assert_eq!(server.nodes().map(|node| node.id.clone()).collect::<Vec<_>>(), ids);
    let ports: Vec<String> = server.backends.iter().map(|node| node.ports.rpc.to_string()).collect();
    await_column(&mut client, "SHOW BACKENDS", "HeartbeatPort", &ports.iter().map(String::as_str).collect::<Vec<_>>());
    assert_whole(&mut client, "t");
    fill(&mut client, "later", "");
}

#[test]
fn a_server_with_data_grows_into_a_cluster() {
    let (mut alone, mut client) = Server::with_database(Shape::Alone);
    fill(&mut client, "t", "");
    assert_eq!(alone.ports.rpc, 0);
    let backend = listing(&mut client, "SHOW BACKENDS").remove(0);
    assert_eq!([&backend["IP"], &backend["HeartbeatPort"], &backend["TabletNum"]], ["127.0.0.1", "", "6"]);
    let id = &backend["BackendId"];
    assert_says(&client.error(&format!("ALTER SYSTEM DROP BACKEND {id} FORCE")).message, "no live backend");
    assert_says(&client.error(&format!("ALTER SYSTEM DROP FOLLOWER {id}")).message, "frontend");
    let mut founder = alone.frontends.remove(0);
    founder.respawn(&["--rpc-port", "0"]);
    founder.await_health();
    let mut server = Server::around(founder, 3, 2);
    let mut client = server.ports.client_in("test");
    await_replicas(&mut client, "t", 18);
    await_three_voters(&mut client);

    server.frontends[0].respawn(&[]);
    assert_says(&server.frontends[0].process.failure(), "needs --rpc-port");
    wait_for("a new leader", || client.try_run("CREATE DATABASE IF NOT EXISTS later").ok());
    assert_whole(&mut client, "t");
}

#[test]
fn a_backend_keeps_its_place_while_any_of_its_disks_is_left() {
    let founder = Node::start("fe", &[]);
    let disk = tempfile::TempDir::new().unwrap();
    let flags = ["--join", &founder.address(), "--disk", disk.path().to_str().unwrap()];
    let mut backend = Node::start("be", &flags);
    let id = backend.id.clone();
    assert_says(&Node::spawn("be", &flags).process.failure(), "in use");
    backend.wipe();
    backend.respawn(&flags);
    backend.await_health();
    assert_eq!(backend.id, id);

    // Nothing can be written under a file, as on a disk that has failed.
    backend.process.kill();
    backend.process = Process::spawn(&[&["be"], &flags[..]].concat(), &backend.data_dir().join("lock"));
    backend.await_health();
    assert_eq!(backend.id, id);
    let mut client = founder.ports.client();
    client.run("CREATE DATABASE test; USE test");
    fill(&mut client, "t", "");
    assert_whole(&mut client, "t");
    assert_says(&listing(&mut client, "SHOW BACKENDS")[0]["ErrMsg"], "failed disks");
}
