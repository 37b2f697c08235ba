//! Nodes that are drained, dropped, killed or wiped.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::{ONE_REPLICA, assert_says, assert_whole, await_column, await_replicas, await_three_voters, fill, listing};
use crate::node::Node;
use crate::process::wait_for;
use crate::server::{Server, Shape};

#[test]
fn a_decommissioned_backend_hands_over_its_data_and_is_refused_later() {
    let mut server = Server::cluster(1, 2);
    let mut client = server.new_database("test");
    fill(&mut client, "t", ONE_REPLICA);
    let [leaving, staying] = &mut server.backends[..] else { unreachable!() };
    let both = format!("ALTER SYSTEM DECOMMISSION BACKEND {}, {}", leaving.id, staying.id);
    assert_says(&client.error(&both).message, "no live backend");
    assert_says(&client.error("ALTER SYSTEM DECOMMISSION BACKEND 7").message, "SHOW BACKENDS");
    assert_says(&client.error(&format!("ALTER SYSTEM DROP BACKEND {}", leaving.id)).message, "test.t");

    // While it is down it cannot finish, so there is time to cancel.
    leaving.process.kill();
    client.run(&format!("ALTER SYSTEM DECOMMISSION BACKEND '{}'", leaving.address()));
    await_column(&mut client, "SHOW BACKENDS", "SystemDecommissioned", &["true", "false"]);
    client.run(&format!("CANCEL DECOMMISSION BACKEND '{}'", leaving.id));
    await_column(&mut client, "SHOW BACKENDS", "SystemDecommissioned", &["false", "false"]);
    leaving.respawn(&[]);
    leaving.await_health();

    client.run(&format!("ALTER SYSTEM DECOMMISSION BACKEND '{}'", leaving.address()));
    wait_for("the backend to leave", || {
        assert_whole(&mut client, "t");
        (client.lines("SHOW BACKENDS").len() == 1).then_some(())
    });
    assert_says(&leaving.process.failure(), "removed");
    assert_whole(&mut client, "t");
    leaving.respawn(&[]);
    assert_says(&leaving.process.failure(), &format!("node {} was removed", leaving.id));
}

#[test]
fn a_dropped_leader_stops_and_is_refused_later() {
    let mut server = Server::cluster(3, 0);
    let mut client = server.ports.client();
    await_three_voters(&mut client);
    let leader = &mut server.frontends[0];
    client.run(&format!("ALTER SYSTEM DROP FOLLOWER '{}'", leader.address()));
    assert_says(&leader.process.failure(), "removed");
    wait_for("a write", || client.try_run("CREATE DATABASE IF NOT EXISTS later").ok());
    assert_eq!(client.lines("SHOW FRONTENDS").len(), 2);
    leader.respawn(&[]);
    assert_says(&leader.process.failure(), "removed");
}

#[test]
fn queries_go_on_when_a_backend_is_killed() {
    let mut server = Server::cluster(1, 3);
    let mut client = server.new_database("test");
    fill(&mut client, "t", "");
    await_replicas(&mut client, "t", 18);
    let (answers, ports) = (AtomicUsize::new(0), server.ports);
    std::thread::scope(|scope| {
        let readers = [0, 1_000_000].map(|min_rows| {
            let answers = &answers;
            scope.spawn(move || {
                let mut client = ports.client_in("test");
                client.run(&format!("SET distributed_min_rows = {min_rows}, enable_small_queries = {}", min_rows > 0));
                while answers.fetch_add(1, Relaxed) < 60 {
                    assert_whole(&mut client, "t");
                }
            })
        });
        let has_begun = || answers.load(Relaxed) > 10 || readers.iter().any(|reader| reader.is_finished());
        wait_for("some answers", || has_begun().then_some(()));
        server.backends[0].process.kill();
    });
    fill(&mut client, "later", "");
    await_column(&mut client, "SHOW BACKENDS", "Alive", &["false", "true", "true"]);
    assert_whole(&mut client, "later");
}

#[test]
fn wiped_nodes_join_as_new_members_in_place_of_the_old() {
    let (mut server, mut client) = Server::with_database(Shape::Cluster);
    fill(&mut client, "t", "");
    await_replicas(&mut client, "t", 18);
    await_three_voters(&mut client);
    let seed = server.frontends[0].address();
    let replace = |node: &mut Node| {
        let old_id = node.id.clone();
        node.wipe();
        node.respawn(&["--join", &seed, "--rpc-port", &node.ports.rpc.to_string()]);
        node.await_health();
        assert_ne!(node.id, old_id);
    };
    replace(&mut server.frontends[1]);
    // It is healthy only once it votes.
    assert!(
        listing(&mut server.frontends[1].ports.client(), "SHOW FRONTENDS")
            .iter()
            .all(|row| row["Id"] != server.frontends[1].id || row["Role"] != "OBSERVER")
    );
    replace(&mut server.backends[1]);
    for (sql, column, nodes) in
        [("SHOW FRONTENDS", "Id", &server.frontends), ("SHOW BACKENDS", "BackendId", &server.backends)]
    {
        await_column(&mut client, sql, column, &nodes.iter().map(|node| &*node.id).collect::<Vec<_>>());
    }
    await_three_voters(&mut client);
    await_replicas(&mut client, "t", 18);
    assert_eq!(
        listing(&mut client, &format!("SHOW TABLETS FROM t WHERE BackendId = {}", server.backends[1].id)).len(),
        6
    );
    assert_whole(&mut server.frontends[1].ports.client_in("test"), "t");
}

#[test]
fn a_server_goes_on_in_the_role_that_is_left_to_it() {
    let mut server = Server::around(Node::start("serve", &["--rpc-port", "0"]), 3, 0);
    let mut client = server.new_database("test");
    fill(&mut client, "t", "");
    await_three_voters(&mut client);
    let both = &mut server.frontends[0];
    client.run(&format!("ALTER SYSTEM DROP FOLLOWER {}", both.id));
    both.process.failure();
    both.command = "be";
    both.respawn(&[]);
    both.await_health();
    wait_for("an answer", || client.try_run("SELECT sum(n) FROM t").ok());
    assert_whole(&mut client, "t");
}
