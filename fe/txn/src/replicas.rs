//! Runs a call on a shard's replicas, and fills the gaps of one from its peers.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::join_all;
use staffa_common::backend::Backend;
use staffa_common::ids::{FileId, NodeId};
use staffa_common::manifest::ShardManifest;
use staffa_common::{Error, ErrorKind, Result};

pub(crate) type Failures = Vec<(NodeId, Error)>;

pub(crate) struct Backends(BTreeMap<NodeId, Arc<dyn Backend>>);

/// The replicas of one shard that hold everything staged for it so far.
pub(crate) struct Holders {
    pub nodes: Vec<NodeId>,
    replicas: usize,
}

impl Holders {
    pub fn all(replicas: &[NodeId]) -> Self {
        Self { nodes: replicas.to_vec(), replicas: replicas.len() }
    }

    pub fn lose_all(&mut self, failures: Failures) -> Result<()> {
        failures.into_iter().try_for_each(|(node, error)| self.lose(node, error))
    }

    /// Drops a replica that missed a write. Fails with its error once no majority is left.
    pub fn lose(&mut self, node: NodeId, error: Error) -> Result<()> {
        self.nodes.retain(|&holder| holder != node);
        if self.nodes.len() * 2 <= self.replicas || !is_replica_fault(&error) {
            return Err(no_majority(self.replicas, error));
        }
        Ok(())
    }
}

/// The error of a write that a fault kept from a majority. A lone replica's fault speaks for itself.
fn no_majority(replicas: usize, fault: Error) -> Error {
    if replicas == 1 || !is_replica_fault(&fault) {
        return fault;
    }
    Error::new(ErrorKind::Unavailable, fault.at(format_args!("no majority of {replicas} replicas took the write")))
}

/// Whether another replica might do better. Other errors come from the data, and every replica would repeat them.
fn is_replica_fault(error: &Error) -> bool {
    matches!(error.kind, ErrorKind::Unavailable | ErrorKind::Io | ErrorKind::Corrupt | ErrorKind::Timeout)
}

impl Backends {
    pub fn new(backends: Vec<Arc<dyn Backend>>) -> Self {
        Self(backends.into_iter().map(|backend| (backend.node(), backend)).collect())
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<dyn Backend>> {
        self.0.values()
    }

    pub fn get(&self, node: NodeId) -> Result<&Arc<dyn Backend>> {
        self.0.get(&node).ok_or_else(|| Error::new(ErrorKind::Unavailable, format!("node {node} is not connected")))
    }

    /// The answer of the first replica that gives one. A replica that lacks some of `needs` is filled first.
    pub async fn on_any<T, Call: Future<Output = Result<T>>>(
        &self,
        replicas: &[NodeId],
        needs: Option<&ShardManifest>,
        call: impl Fn(Arc<dyn Backend>) -> Call,
    ) -> Result<T> {
        let mut failure = Error::new(ErrorKind::Unavailable, "the shard has no replicas");
        for &node in replicas {
            let attempt = async {
                let backend = self.get(node)?;
                match (call(backend.clone()).await, needs) {
                    (Err(error), Some(needs)) if error.kind == ErrorKind::Unavailable && replicas.len() > 1 => {
                        self.fill(node, replicas, needs.files().collect()).await?;
                        call(backend.clone()).await
                    }
                    (outcome, _) => outcome,
                }
            };
            match attempt.await {
                Err(error) if is_replica_fault(&error) => failure = error,
                outcome => return outcome,
            }
        }
        Err(failure)
    }

    /// Copies to `node` those of `files` that it lacks.
    pub async fn fill(&self, node: NodeId, replicas: &[NodeId], files: Vec<FileId>) -> Result<()> {
        let backend = self.get(node)?;
        for file in backend.missing(files).await? {
            let mut copy = Err(Error::new(ErrorKind::Unavailable, format!("no replica holds file {file}")));
            for peer in replicas.iter().filter(|&&peer| peer != node).filter_map(|peer| self.0.get(peer)) {
                if copy.is_err() && peer.missing(vec![file]).await.is_ok_and(|missing| missing.is_empty()) {
                    copy = peer.fetch(file).await;
                }
            }
            backend.put(file, copy?).await?;
        }
        Ok(())
    }

    async fn fill_all(&self, replicas: &[NodeId], files: &[FileId]) -> Failures {
        let fills: Vec<_> = replicas.iter().map(|&node| self.fill(node, replicas, files.to_vec())).collect();
        replicas.iter().zip(join_all(fills).await).filter_map(|(&node, fill)| Some((node, fill.err()?))).collect()
    }

    /// Has one replica write some files and the others copy them. If that one fails before a majority has them, the
    /// next writes them again. Returns its answer, and the failures of the replicas that do not hold the files.
    pub async fn replicate<T, Call: Future<Output = Result<(T, Vec<FileId>)>>>(
        &self,
        replicas: &[NodeId],
        needs: Option<&ShardManifest>,
        write: impl Fn(Arc<dyn Backend>) -> Call,
    ) -> Result<(T, Failures)> {
        let write_and_copy = |backend| {
            let written = write(backend);
            async move {
                let (answer, files) = written.await?;
                let mut failures = self.fill_all(replicas, &files).await;
                if !failures.is_empty() {
                    // A sound replica may only have lost its source, and by now there can be another.
                    failures = self.fill_all(replicas, &files).await;
                }
                match failures.first().filter(|_| failures.len() * 2 >= replicas.len()) {
                    Some((_, fault)) => Err(fault.clone()),
                    None => Ok((answer, failures)),
                }
            }
        };
        self.on_any(replicas, needs, write_and_copy).await.map_err(|fault| no_majority(replicas.len(), fault))
    }
}
