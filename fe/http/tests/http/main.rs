//! The HTTP API over raw sockets, on the real catalog and storage, with a scripted SQL layer.

mod script;
mod sql;
mod stream_load;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use staffa_catalog::ddl::NewTable;
use staffa_catalog::nodes::NodeChange;
use staffa_catalog::state::TableDefinition;
use staffa_catalog::{Catalog, Ddl, Origin};
use staffa_common::DataType;
use staffa_common::clock::SystemClock;
use staffa_common::fs::FaultyFileSystem;
use staffa_common::ids::{ColumnId, NodeId};
use staffa_common::partition::{Distribution, Partitioning};
use staffa_common::schema::{Column, KeyModel, TableSchema};
use staffa_http::{Role, Services, Site};
use staffa_ingest::{BindFor, Ingest};
use staffa_rpc::Network;
use staffa_storage::Storage;
use staffa_txn::{Writer, WriterOptions};
use tokio::runtime::Runtime;

const PASSWORD: &str = "se:cret";

/// Has the table `db.t (id INT, name VARCHAR(8))`.
struct Server {
    address: SocketAddr,
    _runtime: Runtime,
}

fn new_table() -> NewTable {
    let columns =
        vec![Column::new(ColumnId(0), "id", DataType::Int), Column::new(ColumnId(1), "name", DataType::Varchar(8))];
    let schema =
        TableSchema { version: 1, columns, model: KeyModel::Duplicate, key: vec![], sort_key: vec![], sequence: None };
    let (partitioning, distribution) = (Partitioning::None, Distribution::Random);
    let definition = TableDefinition {
        schema: schema.into(),
        partitioning,
        distribution,
        comment: String::new(),
        properties: vec![],
    };
    NewTable { database: "db".into(), name: "t".into(), definition, partitions: vec![], buckets: None }
}

impl Server {
    fn start() -> Self {
        let runtime = Runtime::new().unwrap();
        let address = runtime.block_on(async {
            let disk = FaultyFileSystem::new();
            let (node, clock) = (NodeId(1), Arc::new(SystemClock));
            let network = Network::new(node, Some(1), Default::default());
            let storage = Storage::open(disk.until_crash(), &["/data".into()], node, 1 << 20).unwrap();
            staffa_backend::serve(&network, storage, Duration::from_secs(3600));
            let (fs, dir) = (disk.until_crash(), Path::new("/catalog"));
            let catalog = Catalog::open(fs, dir, clock, network.clone(), 1, Origin::Found, Default::default());
            let catalog = catalog.await.unwrap();
            catalog.change_nodes(NodeChange::AddBackend(node, Default::default())).await.unwrap();
            let writer = Writer::start(catalog.clone(), network, WriterOptions::default());
            catalog.alter(Ddl::CreateDatabase { name: "db".into() }).await.unwrap();
            catalog.alter(Ddl::CreateTable(new_table())).await.unwrap();
            let (sessions, allowed_hosts) = (Arc::<script::Script>::default(), vec!["db.example".to_owned()]);
            let bind_for: BindFor =
                Box::new(|_, _, _| Arc::new(|_, given| Err(staffa_common::Error::invalid(format!("{given:?}")))));
            let services = Services {
                sessions,
                ingest: Ingest { catalog, writer, bind_for, spool_dir: std::env::temp_dir() }.into(),
            };
            let site = Site { allowed_hosts, health: Arc::new(|| Ok(())) };
            let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
            let address = listener.local_addr().unwrap();
            tokio::spawn(staffa_http::serve(listener, site, Role::Frontend(services)));
            address
        });
        Self { address, _runtime: runtime }
    }

    /// Sends a request's head. `headers` may replace the usual `Host` and `Authorization`.
    fn open(&self, request: &str, headers: &[&str]) -> TcpStream {
        let usual = [
            format!("Host: {}", self.address),
            format!("Authorization: Basic {}", BASE64_STANDARD.encode(format!("root:{PASSWORD}"))),
        ];
        let is_replaced =
            |usual: &str| headers.iter().any(|header| header.split(':').next() == usual.split(':').next());
        let all = usual.iter().map(String::as_str).filter(|usual| !is_replaced(usual)).chain(headers.iter().copied());
        let head: String = all.map(|header| format!("{header}\r\n")).collect();
        let mut stream = TcpStream::connect(self.address).unwrap();
        stream.write_all(format!("{request} HTTP/1.1\r\n{head}\r\n").as_bytes()).unwrap();
        stream
    }

    /// Sends all of `body` before it reads, as most clients do.
    fn send(&self, request: &str, headers: &[&str], body: impl AsRef<[u8]>) -> (u16, String) {
        let length = format!("Content-Length: {}", body.as_ref().len());
        let mut stream = self.open(request, &[headers, &[&length]].concat());
        stream.write_all(body.as_ref()).unwrap();
        read_reply(&stream)
    }
}

/// The status and body of a reply that states its length.
fn read_reply(stream: &TcpStream) -> (u16, String) {
    let mut reader = BufReader::new(stream);
    let head: Vec<String> = reader.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    let length =
        head.iter().find_map(|line| line.strip_prefix("content-length: ")).map_or(0, |length| length.parse().unwrap());
    (head[0][9..12].parse().unwrap(), std::io::read_to_string(reader.take(length)).unwrap())
}

fn json((_, body): (u16, String)) -> Value {
    serde_json::from_str(&body).unwrap()
}

#[test]
fn health_needs_no_login_and_all_else_does() {
    let server = Server::start();
    assert_eq!(server.send("GET /api/health", &["Authorization: none"], "").0, 200);
    let wrong = format!("Authorization: Basic {}", BASE64_STANDARD.encode("root:se"));
    for request in [
        "POST /api/sql",
        "PUT /api/db/t/_stream_load",
        "GET /api/db/t/_load_target",
        "GET /api/db/get_load_state?label=a",
    ] {
        for credentials in ["Authorization: none", &wrong] {
            let (status, body) = server.send(request, &[credentials], "");
            assert!(status == 401 && body.contains("Access denied"), "{request}: {status} {body}");
        }
    }
    assert_eq!(json(server.send("GET /api/nothing", &[], ""))["error"], "GET /api/nothing is not supported");
}

#[test]
fn pages_of_other_sites_are_refused() {
    let server = Server::start();
    let cases: [(&[&str], u16); 8] = [
        (&["Host: localhost:8030", "Origin: http://localhost:8030"], 200),
        (&["Host: [::1]:8030"], 200),
        (&["Host: DB.example"], 200),
        (&["Host: other.example:8030", "Origin: http://other.example:8030"], 403),
        (&["Host: localhost.other.example"], 403),
        (&["Host: localhost:8030", "Origin: http://localhost:3000"], 403),
        (&["Origin: https://other.example"], 403),
        (&["Origin: null"], 403),
    ];
    for (headers, status) in cases {
        assert_eq!(server.send("GET /api/health", headers, "").0, status, "{headers:?}");
    }
}
