//! Runs the background work while this frontend leads. A new leader takes it up from the catalog alone.

use std::sync::Arc;

use crate::{Writer, moves, patrol, prepared, removal, repair, schedule};

impl Writer {
    /// Where a loop with nothing to do waits.
    pub(crate) async fn change_after(&self, version: u64) {
        self.catalog.subscribe().wait_for(|&now| now > version).await.ok();
    }
}

pub(crate) async fn run(writer: Arc<Writer>) {
    let (mut leader, mut stopping) = (writer.catalog.leader(), writer.stopping.subscribe());
    let own = Some(writer.backends.network.node());
    let lead = async {
        while leader.wait_for(|leader| *leader == own).await.is_ok() {
            tokio::select! {
                _ = leader.wait_for(|leader| *leader != own) => {}
                () = schedule::run(writer.clone()) => {}
                () = removal::run(&writer) => {}
                () = repair::run(&writer) => {}
                () = moves::run(&writer) => {}
                () = prepared::expire(&writer) => {}
                () = patrol::run(&writer) => {}
            }
        }
    };
    tokio::select! {
        () = lead => {}
        _ = stopping.wait_for(|&stopping| stopping) => {}
    }
}
