//! A frontend's side of a query: it starts the fragments and takes in their rows.

use futures::future::try_join_all;
use futures::stream::select_all;
use futures::{StreamExt, TryFutureExt};
use staffa_rpc::Network;
use tokio::runtime::Handle;

use super::fragment::{Failure, Fragment, Message, Task};
use super::mesh::lost;
use super::{encode, transport};
use crate::arrays::to_record_batch;
use crate::execution::{Execution, cancelled, wait};
use crate::explain::Profile;
use crate::node::EmitArrow;
use crate::packing::{Known, unpack};
use crate::plan::Program;

/// Blocks until every fragment has ended. With several, `program` has the exchanges that they need.
pub fn run_fragments(
    network: &Network,
    runtime: &Handle,
    program: &Program,
    fragments: Vec<Fragment>,
    execution: &Execution,
    profile: Option<&Profile>,
    emit: EmitArrow,
) -> Result<(), Failure> {
    let address = |node| network.address(node).unwrap_or_default();
    let nodes: Vec<_> = fragments.iter().map(|own| (own.node, address(own.node))).collect();
    let (query, encoded) = (uuid::Uuid::new_v4().as_u128(), encode(program)?);
    let start = async |(place, Fragment { node, tables })| {
        let (program, nodes, memory_limit) = (encoded.clone(), nodes.clone(), execution.memory.own_limit());
        let allowance = execution.group.as_ref().map(|group| group.allowance.clone());
        let task =
            Task { query, program, nodes, place, tables, memory_limit, allowance, is_profiled: profile.is_some() };
        let (held, messages) = match task.nodes.len() {
            1 => network.stream(node, task).map_ok(|messages| (None, messages)).await,
            result => {
                let both = (transport::place(network, &task), transport::read(network, query, node, place, result));
                futures::future::try_join(both.0, both.1).map_ok(|(held, messages)| (Some(held), messages)).await
            }
        }
        .map_err(|error| Failure::on(node, error))?;
        // `None` stands for the end of the stream.
        Ok::<_, Failure>((held, messages.map(Some).chain(futures::stream::iter([None])).map(move |own| (place, own))))
    };
    let started = wait(runtime, &execution.cancellation, try_join_all(fragments.into_iter().enumerate().map(start)))??;
    // Other backends may still read from one that is done, so every task is held to the end.
    let (_held, streams): (Vec<_>, Vec<_>) = started.into_iter().unzip();
    let (mut messages, mut is_done) = (select_all(streams), vec![false; nodes.len()]);
    while is_done.contains(&false) {
        let (place, message) = wait(runtime, &execution.cancellation, messages.next())?.ok_or_else(cancelled)?;
        match message {
            _ if is_done[place] => {}
            Some(Ok(Message::Data { bytes, .. })) => {
                unpack(&bytes, &Known::default(), &mut |batch| emit(to_record_batch(&batch, &program.output_schema)?))?;
            }
            Some(Ok(Message::Done(observed))) => {
                is_done[place] = true;
                profile.into_iter().for_each(|profile| profile.import(program, observed.clone()));
            }
            Some(Ok(Message::Failed(failure))) => return Err(failure),
            Some(Err(error)) => return Err(Failure::on(nodes[place].0, error)),
            Some(Ok(Message::End { .. })) | None => return Err(lost(nodes[place].0)),
        }
    }
    Ok(())
}
