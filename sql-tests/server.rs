//! A whole database, as one node or as a cluster, for the tests that must pass on both.

use crate::client::Client;
use crate::node::{Node, Ports};

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    /// `staffa serve`.
    Alone,
    /// Three frontends and three backends.
    Cluster,
}

/// Makes two tests of each function that takes a [`Shape`].
macro_rules! in_each_shape {
    ($($test:ident),* $(,)?) => {
        mod alone {
            $(#[test] fn $test() { super::$test($crate::server::Shape::Alone) })*
        }
        mod on_cluster {
            $(#[test] fn $test() { super::$test($crate::server::Shape::Cluster) })*
        }
    };
}
pub(crate) use in_each_shape;

pub struct Server {
    /// The first is the founder.
    pub frontends: Vec<Node>,
    pub backends: Vec<Node>,
    /// The last frontend's, which in a new cluster is a follower. They change at each restart.
    pub ports: Ports,
}

impl Server {
    pub fn start(shape: Shape) -> Self {
        match shape {
            Shape::Alone => Self::around(Node::start("serve", &[]), 1, 0),
            Shape::Cluster => Self::cluster(3, 3),
        }
    }

    pub fn cluster(frontends: usize, backends: usize) -> Self {
        Self::around(Node::start("fe", &[]), frontends, backends)
    }

    /// Adds nodes until the cluster has so many, counting `founder` as a frontend only.
    pub fn around(founder: Node, frontends: usize, backends: usize) -> Self {
        let seed = founder.address();
        let join = |command| Node::spawn(command, &["--join", &seed]);
        let frontends = std::iter::once(founder).chain((1..frontends).map(|_| join("fe"))).collect();
        let mut server =
            Self { frontends, backends: (0..backends).map(|_| join("be")).collect(), ports: Ports::default() };
        server.await_health();
        server
    }

    /// A new server, and a client in its new database `test`.
    pub fn with_database(shape: Shape) -> (Self, Client) {
        let server = Self::start(shape);
        let client = server.new_database("test");
        (server, client)
    }

    pub fn new_database(&self, name: &str) -> Client {
        let mut client = self.ports.client();
        client.run(&format!("CREATE DATABASE `{name}`"));
        client.run(&format!("USE `{name}`"));
        client
    }

    pub fn nodes(&mut self) -> impl Iterator<Item = &mut Node> {
        self.frontends.iter_mut().chain(&mut self.backends)
    }

    pub fn await_health(&mut self) {
        self.nodes().for_each(Node::await_health);
        self.ports = self.frontends.last().unwrap().ports;
    }

    /// `kill -9` of every node, the frontend that clients use first.
    pub fn kill(&mut self) {
        self.frontends.iter_mut().rev().chain(&mut self.backends).for_each(|node| node.process.kill());
    }

    /// `kill -9`, then new processes on the same folders, all with new ports.
    pub fn restart(&mut self) {
        self.kill();
        self.frontends[0].respawn(&[]);
        self.frontends[0].await_ports();
        let seed = self.frontends[0].address();
        self.nodes().skip(1).for_each(|node| node.respawn(&["--join", &seed]));
        self.await_health();
    }

    /// How a node died, if one has.
    pub fn crash(&mut self) -> Option<String> {
        self.nodes().find_map(|node| {
            node.process.exit_status().map(|status| format!("a node died ({status}):\n{}", node.process.stderr()))
        })
    }
}
