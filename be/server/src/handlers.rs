//! Which work answers each call.

use std::collections::HashSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use staffa_common::Result;
use staffa_common::ids::FileId;
use staffa_rpc::{Call, Network};
use staffa_storage::Storage;
use tokio::sync::{Mutex, Semaphore, watch};

use crate::calls::*;
use crate::fill::CONCURRENT_COPIES;
use crate::pace::Pace;
use crate::scrub;
use crate::strays::Listing;

pub(crate) struct Backend {
    pub storage: Arc<Storage>,
    /// It owns the handlers, and they own this.
    pub network: Weak<Network>,
    /// The files that are being copied here.
    pub arriving: watch::Sender<HashSet<FileId>>,
    pub copies: Semaphore,
    pub moves: Pace,
    /// Held while a caller's files are read back.
    pub verifying: Mutex<()>,
    pub listing: Mutex<Listing>,
}

/// Answers the storage calls until the network shuts down. Scrubs soon, and then once in each `scrub_period`.
pub fn serve(network: &Arc<Network>, storage: Arc<Storage>, scrub_period: Duration) {
    let (arriving, moves, verifying, listing) = Default::default();
    let copies = Semaphore::new(CONCURRENT_COPIES);
    let node =
        Arc::new(Backend { storage, network: Arc::downgrade(network), arriving, copies, moves, verifying, listing });
    node.answer(async |this, call: StageBatches| this.storage.stage_batches(call.schema, call.batches).await);
    node.answer(async |this, call: StageSegment| this.storage.stage_segment(call.schema, call.file, call.rows).await);
    node.answer(async |this, call: StageMarks| this.storage.stage_marks(call.file, call.marks).await);
    node.answer(async |this, call: HasHeadroom| {
        this.storage.has_headroom(call.schema, call.manifest, call.steps).await
    });
    node.answer(async |this, call: TryOut| this.storage.try_out(call.schema, call.manifest).await);
    node.answer(async |this, call: WriteBase| this.storage.rewrite(call.schema, call.job).await);
    node.answer(async |this, call: PrepareViews| {
        this.storage.prepare_views(call.schema, call.manifest, call.views, call.limits).await
    });
    node.answer(async |this, call: Fill| this.fill(call).await);
    node.answer(async |this, call: Verify| this.verify(call.files).await);
    node.answer(async |this, call: Fetch| this.storage.fetch(call.file, call.offset).await);
    node.answer(async |this, call: Missing| Ok(this.storage.missing(call.files)));
    node.answer(async |this, call: Retire| this.storage.retire(call.files).await);
    node.answer(async |this, _: List| Ok(this.list().await));
    node.answer(async |this, call: RemoveStrays| this.remove_strays(call).await);
    node.answer(async |this, _: CheckDisks| this.storage.check_disks().await);
    node.answer(async |this, _: MeasureDisks| this.storage.disk_usage().await);
    tokio::spawn(scrub::run(Arc::downgrade(&node), scrub_period));
}

impl Backend {
    fn answer<C: Call, Answer: Future<Output = Result<C::Reply>> + Send + 'static>(
        self: &Arc<Self>,
        handler: impl Fn(Arc<Self>, C) -> Answer + Send + Sync + 'static,
    ) {
        let (this, network) = (self.clone(), self.network.upgrade().expect("the caller holds the network"));
        network.handle(move |_, call| handler(this.clone(), call));
    }
}
