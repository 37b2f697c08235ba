//! Finds a label among the loads that run on other frontends.
//!
//! The answer only saves a client from sending its rows in vain. The check at commit keeps a label from landing twice.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use serde::{Deserialize, Serialize};
use staffa_common::ids::{DatabaseId, TxnId};
use staffa_rpc::Call;

use crate::Catalog;

/// A frontend that takes longer is passed over.
const PATIENCE: Duration = Duration::from_millis(250);

#[derive(Serialize, Deserialize)]
struct FindRunning(DatabaseId, String);

impl Call for FindRunning {
    const NAME: &'static str = "catalog.find_running";
    type Reply = Option<TxnId>;
}

impl Catalog {
    /// `find` gives the transaction that runs under a label on this frontend, for the others to ask.
    pub fn answer_running(&self, find: impl Fn(DatabaseId, String) -> Option<TxnId> + Send + Sync + 'static) {
        let find = Arc::new(find);
        self.member
            .link
            .network
            .handle(move |_, FindRunning(database, label)| std::future::ready(Ok(find(database, label))));
    }

    /// The lowest transaction that runs under the label on another live frontend. A lone frontend makes no call.
    pub async fn running_elsewhere(&self, database: DatabaseId, label: &str) -> Option<TxnId> {
        let (frontends, network) = (self.current().frontends.clone(), &self.member.link.network);
        let mut calls = Vec::new();
        for (&node, info) in &frontends {
            if node != self.member.node && info.is_alive {
                calls.push(tokio::time::timeout(PATIENCE, network.call(node, FindRunning(database, label.to_owned()))));
            }
        }
        let (answers, state) = (join_all(calls).await, self.current());
        answers.into_iter().flatten().flatten().flatten().filter(|txn| !state.is_fenced(*txn)).min()
    }
}
