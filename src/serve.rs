//! Runs a node until it is told to stop.

use std::pin::pin;

use staffa_common::background::STACK_BYTES;
use staffa_common::{Error, Result};
use staffa_server::{Addresses, Node, NodeOptions};
use tokio::signal::unix::{SignalKind, signal};

/// How many ready sockets are taken from the kernel at once. Its queue keeps their order, and the runtime's do not.
const SOCKETS_PER_CORE: usize = 4;

/// Calls `when_ready` on a thread of its own once the node serves. If that gives false, the node stops.
pub fn run(options: NodeOptions, when_ready: impl FnOnce(Addresses) -> Result<bool> + Send + 'static) -> Result<()> {
    crate::platform::raise_open_file_limit()?;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .thread_stack_size(STACK_BYTES)
        .max_io_events_per_tick(SOCKETS_PER_CORE * std::thread::available_parallelism().map_or(1, usize::from))
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(async {
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let mut signalled = pin!(async {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
        });
        let node = tokio::select! {
            node = Node::start(options) => node?,
            () = &mut signalled => return Ok(()),
        };
        let work = async {
            node.await_ready().await;
            println!("Staffa is ready: {}", describe(&node));
            let addresses = node.addresses.clone();
            if tokio::task::spawn_blocking(move || when_ready(addresses)).await.map_err(Error::internal)?? {
                std::future::pending::<()>().await;
            }
            Ok(())
        };
        let outcome = tokio::select! {
            outcome = work => outcome,
            reason = node.run() => Err(reason),
            () = signalled => Ok(()),
        };
        node.stop().await;
        outcome
    });
    runtime.shutdown_background();
    outcome
}

fn describe(node: &Node) -> String {
    let Addresses { mysql, http, rpc } = &node.addresses;
    let parts = [
        mysql.as_ref().map(|mysql| format!("mysql {mysql}")),
        Some(format!("http {http}")),
        rpc.as_ref().map(|rpc| format!("rpc {rpc}, node {}", node.id())),
        node.time_zone().map(|zone| format!("time zone {zone}")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
