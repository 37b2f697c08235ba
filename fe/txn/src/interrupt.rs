//! Lets a kill or a timeout end a commit that has not reached the catalog.

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use staffa_common::{Error, Result};

/// The default one never comes.
#[derive(Clone, Default)]
pub(crate) struct Interrupt(Option<Shared<BoxFuture<'static, Error>>>);

impl Interrupt {
    pub fn new(cause: impl Future<Output = Error> + Send + 'static) -> Self {
        Self(Some(cause.boxed().shared()))
    }

    /// Waits for `work`, which is dropped if the interrupt comes first.
    pub async fn guard<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let Some(cause) = self.0.clone() else { return Ok(work.await) };
        tokio::select! {
            biased;
            error = cause => Err(error),
            output = work => Ok(output),
        }
    }
}
