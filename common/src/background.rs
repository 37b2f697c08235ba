//! Heavy work runs at a lower priority, so that the system's scheduler puts small queries, commits and Raft first.
//!
//! A thread cannot raise its priority again, and the threads that it starts inherit it. So such work has threads of
//! its own, and must not start a thread for any other.

use std::sync::LazyLock;

use rustix::process::{getpid, getpriority_process, setpriority_process};
use tokio::runtime::{Builder, Runtime};

use crate::{Error, Result};

/// On a busy core such a thread gets about a tenth of what an ordinary one does, and on an idle one all of it.
const NICENESS: i32 = 10;
/// Expressions are evaluated by recursion, and the parser bounds their depth for this much stack.
pub const STACK_BYTES: usize = 64 << 20;

/// Lowers the calling thread's priority for good. On Linux each thread has its own.
pub fn lower_priority() {
    // Where the system refuses, the work is still done, and only competes on equal terms.
    _ = getpriority_process(Some(getpid())).and_then(|main| setpriority_process(None, main + NICENESS));
}

/// Runs `work` on a thread of low priority that may block. Dropping the future does not stop it.
pub async fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    static THREADS: LazyLock<Runtime> = LazyLock::new(|| {
        let mut builder = Builder::new_current_thread();
        builder.thread_name("background").thread_stack_size(STACK_BYTES).on_thread_start(lower_priority);
        builder.build().expect("a runtime with no drivers needs nothing of the system")
    });
    THREADS.spawn_blocking(work).await.map_err(Error::internal)
}
