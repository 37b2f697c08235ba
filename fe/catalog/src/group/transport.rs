//! Raft's own messages, addressed by node id.

use std::sync::Arc;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, StreamAppendResult, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use openraft::{EmptyNode, RaftNetworkFactory, RaftNetworkV2};
use serde::{Deserialize, Serialize};
use staffa_common::Error;
use staffa_common::ids::NodeId;
use staffa_rpc::Call;

use super::link::Link;
use super::{Member, transfer, unavailable};
use crate::raft::{Checkpoint, Types};

#[derive(Serialize, Deserialize)]
struct Append(AppendEntriesRequest<Types>);

impl Call for Append {
    const NAME: &'static str = "catalog.append";
    type Reply = StreamAppendResult<Types>;
}

#[derive(Serialize, Deserialize)]
enum Ballot {
    PreVote(VoteRequest<Types>),
    Vote(VoteRequest<Types>),
}

impl Call for Ballot {
    const NAME: &'static str = "catalog.vote";
    type Reply = VoteResponse<Types>;
}

#[derive(Serialize, Deserialize)]
struct HandOver(TransferLeaderRequest<Types>);

impl Call for HandOver {
    const NAME: &'static str = "catalog.hand_over";
    type Reply = TransferLeaderResponse<Types>;
}

impl Member {
    pub(super) fn answer_raft(self: &Arc<Self>) {
        self.answer(|member, _, Append(request)| async move {
            Ok(member.raft.append_entries(request).await.map_err(unavailable)?.map_err(Into::into))
        });
        self.answer(|member, _, ballot| async move {
            match ballot {
                Ballot::PreVote(request) => member.raft.pre_vote(request).await.map_err(unavailable),
                Ballot::Vote(request) => member.raft.vote(request).await.map_err(unavailable),
            }
        });
        self.answer(|member, _, HandOver(request)| async move {
            member.raft.handle_transfer_leader(request).await.map_err(unavailable)
        });
    }
}

pub(super) struct Peers(pub Arc<Link>);

pub(super) struct Peer {
    link: Arc<Link>,
    node: NodeId,
}

impl RaftNetworkFactory<Types> for Peers {
    type Network = Peer;

    async fn new_client(&mut self, node: u64, _: &EmptyNode) -> Peer {
        Peer { link: self.0.clone(), node: NodeId(node) }
    }
}

impl Peer {
    /// Needs no timeout: the connection's pings fail the calls to a silent node.
    async fn call<C: Call>(&self, call: C) -> Result<C::Reply, RPCError<Types>> {
        self.link.call(self.node, call).await.map_err(|error| Unreachable::new(&Error::from(error)).into())
    }
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = Checkpoint;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        Ok(self.call(Append(request)).await?.map_err(Into::into))
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call(Ballot::Vote(request)).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call(Ballot::PreVote(request)).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        self.call(HandOver(request)).await
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        checkpoint: SnapshotOf<Types, Checkpoint>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            closed = cancel => Err(closed.into()),
            sent = transfer::send(&self.link, self.node, vote, checkpoint) => sent.map_err(|error| Unreachable::new(&error).into()),
        }
    }
}
