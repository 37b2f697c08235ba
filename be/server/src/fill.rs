//! Copies files from other backends. A copy is checked before it is stored, and a bad one is taken from another peer.

use futures::{StreamExt, stream};
use staffa_common::ids::{FileId, NodeId};
use staffa_common::{Error, ErrorKind, Result};
use staffa_rpc::Network;

use crate::calls::{Fetch, Fill, Verify};
use crate::handlers::Backend;

/// Each holds one file in memory. Copies at a bounded rate do not count, since loads must not wait behind them.
pub(crate) const CONCURRENT_COPIES: usize = 8;
const COPIES_PER_CALL: usize = 4;

impl Backend {
    pub async fn fill(&self, call: Fill) -> Result<()> {
        self.listing.lock().await.keep(&call.files);
        if !self.storage.missing(call.files.clone()).is_empty() {
            // They may be on a disk that is back.
            self.storage.check_disks().await?;
        }
        let at_once = if call.bytes_per_second.is_some() { 1 } else { COPIES_PER_CALL };
        let copies = stream::iter(self.storage.missing(call.files.clone())).map(|file| self.copy_once(file, &call));
        copies.buffer_unordered(at_once).fold(Ok(()), async |outcome, copied| outcome.and(copied)).await
    }

    pub async fn verify(&self, files: Vec<FileId>) -> Result<()> {
        let _only_caller = self.verifying.lock().await;
        self.storage.check_disks().await?;
        for &file in &files {
            self.storage.verify(file).await?;
        }
        self.storage.forget(&files);
        Ok(())
    }

    /// Callers that want the same file wait for one of them to copy it.
    async fn copy_once(&self, file: FileId, call: &Fill) -> Result<()> {
        while !self.arriving.send_if_modified(|arriving| arriving.insert(file)) {
            self.arriving.subscribe().wait_for(|arriving| !arriving.contains(&file)).await.ok();
        }
        let outcome = self.copy(file, call).await;
        self.arriving.send_modify(|arriving| _ = arriving.remove(&file));
        outcome
    }

    async fn copy(&self, file: FileId, call: &Fill) -> Result<()> {
        let is_missing = || !self.storage.missing(vec![file]).is_empty();
        if is_missing() {
            // A fault in reading it may have passed.
            self.storage.verify(file).await?;
        }
        if !is_missing() {
            return Ok(());
        }
        let _permit = if call.bytes_per_second.is_none() { self.copies.acquire().await.ok() } else { None };
        let network =
            self.network.upgrade().ok_or_else(|| Error::new(ErrorKind::Unavailable, "this node has stopped"))?;
        let mut faults = Vec::new();
        for &(source, ref address) in call.sources.iter().filter(|(source, _)| *source != network.node()) {
            network.learn(source, address);
            let fault = match self.download(&network, source, file, call.bytes_per_second).await {
                Ok(copy) => match self.storage.put(file, copy.into()).await {
                    Err(error) if error.kind == ErrorKind::Corrupt => error,
                    stored => return stored,
                },
                Err(error) => error,
            };
            if fault.kind != ErrorKind::Unavailable {
                // The source may not know of its damage.
                let network = network.clone();
                tokio::spawn(async move { network.call(source, Verify { files: vec![file] }).await });
            }
            faults.push(format!("; node {source}: {fault}"));
        }
        Err(Error::new(
            ErrorKind::Unavailable,
            format!("no other replica has a sound copy of file {file}{}", faults.concat()),
        ))
    }

    async fn download(&self, network: &Network, source: NodeId, file: FileId, rate: Option<u64>) -> Result<Vec<u8>> {
        let mut copy = Vec::new();
        loop {
            let piece = network.call(source, Fetch { file, offset: copy.len() as u64 }).await?;
            copy.extend_from_slice(&piece.bytes);
            if let Some(rate) = rate {
                self.moves.spend(piece.bytes.len(), rate).await;
            }
            if piece.is_last || piece.bytes.is_empty() {
                return Ok(copy);
            }
        }
    }
}
