//! Sends a checkpoint, a piece at a time, to a frontend that needs entries which the log no longer has.

use std::sync::Arc;

use openraft::raft::SnapshotResponse;
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf, VoteOf};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use staffa_common::Result;
use staffa_common::ids::NodeId;
use staffa_rpc::Call;

use super::link::Link;
use super::{Member, unavailable};
use crate::raft::{Checkpoint, Folder, Piece, Spool, Types, blocking};

/// A transfer's random id, and how many of its pieces have gone before.
type Place = (u64, usize);

#[derive(Serialize, Deserialize)]
struct Deliver(Place, Piece);

impl Call for Deliver {
    const NAME: &'static str = "catalog.deliver";
    type Reply = ();
    const IS_BULK: bool = true;
}

#[derive(Serialize, Deserialize)]
struct Install(Place, VoteOf<Types>, SnapshotMetaOf<Types>);

impl Call for Install {
    const NAME: &'static str = "catalog.install";
    type Reply = SnapshotResponse<Types>;
}

pub(super) async fn send(
    link: &Link,
    node: NodeId,
    vote: VoteOf<Types>,
    checkpoint: SnapshotOf<Types, Checkpoint>,
) -> Result<SnapshotResponse<Types>> {
    let (id, mut sent, mut pieces) = (rand::random(), 0, checkpoint.snapshot);
    while let (Some(piece), rest) = blocking(move || Ok((pieces.next().transpose()?, pieces))).await? {
        link.call(node, Deliver((id, sent), piece)).await?;
        (sent, pieces) = (sent + 1, rest);
    }
    Ok(link.call(node, Install((id, sent), vote, checkpoint.meta)).await?)
}

/// The one transfer that is arriving. A new one takes its place.
struct Arrival {
    folder: Folder,
    spool: Mutex<Option<(u64, Spool)>>,
}

impl Arrival {
    fn take(&self, (id, pieces): Place) -> Result<Spool> {
        let mut arriving = self.spool.lock();
        if pieces == 0 {
            return Ok(Spool::create(&self.folder)?);
        }
        let expected = arriving.take_if(|(arriving, spool)| (*arriving, spool.pieces()) == (id, pieces));
        expected.map(|(_, spool)| spool).ok_or_else(|| unavailable("another checkpoint has begun to arrive"))
    }

    fn add(&self, Deliver(place, piece): Deliver) -> Result<()> {
        let mut spool = self.take(place)?;
        spool.push(&piece)?;
        *self.spool.lock() = Some((place.0, spool));
        Ok(())
    }
}

impl Member {
    pub(super) fn answer_transfers(self: &Arc<Self>, folder: Folder) {
        let arrival = Arc::new(Arrival { folder, spool: Mutex::default() });
        let delivered = arrival.clone();
        self.answer(move |_, _, delivery: Deliver| {
            let arrival = delivered.clone();
            async move { blocking(move || Ok(arrival.add(delivery))).await? }
        });
        self.answer(move |member, _, Install(place, vote, meta)| {
            let spool = arrival.take(place);
            async move {
                let checkpoint = openraft::Snapshot { meta, snapshot: spool?.into_checkpoint() };
                member.raft.install_full_snapshot(vote, checkpoint).await.map_err(unavailable)
            }
        });
    }
}
