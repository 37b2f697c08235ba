//! How a backend answers small queries.
//!
//! Most calls name only the query's id and the stamps of its shards, and many share one message. If the backend lacks
//! any of that in memory, the frontend sends the query again in full, and it then runs on a thread that may block.

use std::sync::Arc;

use quick_cache::sync::Cache;
use serde::{Deserialize, Serialize};
use staffa_common::manifest::{ShardManifest, Stamp};
use staffa_common::schema::TableSchema;
use staffa_common::{Error, Result, Value};
use staffa_rpc::{Call, Network};
use staffa_storage::{ShardView, Storage};

use crate::plan::{Lookup, SmallQuery};
use crate::rows::Rows;

const QUERIES_KEPT: usize = 4096;

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub query: u128,
    pub parameters: Vec<Value>,
    /// Each with its lookup's place and its bucket.
    pub stamps: Vec<(usize, usize, Stamp)>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Requests(pub Vec<Request>);

impl Call for Requests {
    const NAME: &'static str = "lookup.remembered";
    type Reply = Vec<Result<Rows>>;
}

/// A query, with all that it reads.
#[derive(Serialize, Deserialize)]
pub struct Held {
    pub query: Arc<SmallQuery>,
    pub parameters: Vec<Value>,
    /// For each lookup.
    pub tables: Vec<TableShards>,
}

#[derive(Serialize, Deserialize)]
pub struct TableShards {
    pub schema: Arc<TableSchema>,
    /// Each with its bucket.
    pub manifests: Vec<(usize, ShardManifest)>,
}

impl Call for Held {
    const NAME: &'static str = "lookup.run";
    type Reply = Rows;
}

impl Lookup {
    /// Fails with `WouldBlock` unless the backend has read this version lately.
    pub fn remembered(&self, storage: &Storage, stamp: Stamp) -> Result<Arc<ShardView>> {
        let view = self.view.as_ref().map(|view| view.id);
        storage.remembered(stamp, self.schema_version, view).ok_or_else(Error::would_block)
    }
}

fn unnamed() -> Error {
    Error::internal("a small query read a bucket that it did not name")
}

impl Request {
    fn run(&self, query: &SmallQuery, storage: &Storage) -> Result<Rows> {
        let shard = |place: usize, bucket| {
            let found = self.stamps.iter().find(|&&(lookup, own, _)| (lookup, own) == (place, bucket));
            query.lookups[place].remembered(storage, found.ok_or_else(unnamed)?.2)
        };
        query.run(&self.parameters, &shard, false)
    }
}

impl Held {
    fn run(&self, storage: &Storage) -> Result<Rows> {
        let shard = |place: usize, bucket| {
            let TableShards { schema, manifests } = &self.tables[place];
            let (_, manifest) = manifests.iter().find(|(own, _)| *own == bucket).ok_or_else(unnamed)?;
            storage.rows(manifest, schema, self.query.lookups[place].view.as_deref())
        };
        self.query.run(&self.parameters, &shard, true)
    }
}

/// Answers frontends from now on.
pub fn serve(network: &Network, storage: Arc<Storage>) {
    let queries = Arc::new(Cache::<u128, Arc<SmallQuery>>::new(QUERIES_KEPT));
    let (known, own_storage) = (queries.clone(), storage.clone());
    network.handle(move |_, Requests(requests)| {
        let (known, storage) = (known.clone(), own_storage.clone());
        let answer =
            move |request: &Request| request.run(&*known.get(&request.query).ok_or_else(Error::would_block)?, &storage);
        async move { Ok(requests.iter().map(answer).collect()) }
    });
    network.handle(move |_, mut held: Held| {
        // The one that is kept has compiled its formulas.
        held.query =
            queries.get_or_insert_with(&held.query.id, || Ok::<_, Error>(held.query.clone())).unwrap_or(held.query);
        let storage = storage.clone();
        async move { tokio::task::spawn_blocking(move || held.run(&storage)).await.map_err(Error::internal)? }
    });
}
