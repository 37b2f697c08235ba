//! The latest loads of each frontend, in its memory.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use staffa_catalog::Catalog;
use staffa_common::loads::LoadRecord;
use staffa_rpc::{Call, Network};

use crate::Writer;

const LOADS_KEPT: usize = 10_000;
/// A frontend that takes longer is passed over.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
struct ListLoads;

impl Call for ListLoads {
    const NAME: &'static str = "txn.list_loads";
    type Reply = Vec<LoadRecord>;
}

#[derive(Default)]
pub(crate) struct History(Mutex<VecDeque<Arc<Mutex<LoadRecord>>>>);

impl History {
    pub fn serve(network: &Arc<Network>) -> Arc<Self> {
        let history = Arc::new(Self::default());
        let listed = history.clone();
        network.handle(move |_, ListLoads| {
            std::future::ready(Ok(listed.0.lock().iter().map(|record| record.lock().clone()).collect()))
        });
        history
    }
}

/// A load's line in the history. The load is listed as running until this is dropped.
pub struct Recorded {
    record: Arc<Mutex<LoadRecord>>,
    catalog: Arc<Catalog>,
}

impl Recorded {
    pub fn update(&self, change: impl FnOnce(&mut LoadRecord)) {
        change(&mut self.record.lock());
    }
}

impl Drop for Recorded {
    fn drop(&mut self) {
        self.record.lock().ended_micros = Some(self.catalog.now_micros());
    }
}

impl Writer {
    pub fn record(&self, record: LoadRecord) -> Recorded {
        let (record, mut history) = (Arc::new(Mutex::new(record)), self.history.0.lock());
        if history.len() == LOADS_KEPT {
            history.pop_front();
        }
        history.push_back(record.clone());
        Recorded { record, catalog: self.catalog.clone() }
    }

    /// Of every live frontend.
    pub async fn recent_loads(&self) -> Vec<LoadRecord> {
        let frontends = self.catalog.current().frontends.clone();
        let live: Vec<_> = frontends.iter().filter(|(_, info)| info.is_alive).map(|(node, _)| *node).collect();
        let ask = |node| tokio::time::timeout(PATIENCE, self.backends.network.call(node, ListLoads));
        join_all(live.into_iter().map(ask)).await.into_iter().flatten().flatten().flatten().collect()
    }
}
