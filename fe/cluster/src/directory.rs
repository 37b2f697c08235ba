//! Passes the addresses in the catalog on to the network.

use std::sync::Arc;

use imbl::OrdMap;
use staffa_catalog::{Catalog, CatalogState};
use staffa_common::ids::NodeId;
use staffa_rpc::Network;

pub(crate) fn frontend_addresses(state: &CatalogState) -> Vec<(NodeId, String)> {
    state.frontends.iter().map(|(node, info)| (*node, info.address.clone())).collect()
}

pub(crate) async fn follow(catalog: &Catalog, network: &Arc<Network>) {
    let (mut versions, mut told) = (catalog.subscribe(), [OrdMap::new(), OrdMap::new()]);
    loop {
        let state = catalog.current();
        // Nearly every version is a commit, which leaves these maps shared.
        if !(state.frontends.ptr_eq(&told[0]) && state.backends.ptr_eq(&told[1])) {
            state.nodes().for_each(|(node, info)| network.learn(*node, &info.address));
            told = [state.frontends.clone(), state.backends.clone()];
        }
        drop(state);
        if versions.changed().await.is_err() {
            return;
        }
    }
}
