//! The latest loads that clients sent.

use std::collections::BTreeMap;

use staffa_common::loads::LoadRecord;

use crate::SystemContext;
use crate::rows::{Row, row};

pub(crate) fn loads(context: &SystemContext) -> Vec<Row> {
    let catalog = context.catalog;
    // These outlast the memory of the frontend that took them.
    let prepared = catalog.all_prepared().map(|(txn, prepared)| {
        let database = catalog.databases.iter().find(|(_, own)| own.id == prepared.database);
        let database = database.map(|(name, _)| name.clone()).unwrap_or_default();
        let tables = prepared.tables.iter().filter_map(|(table, _)| catalog.name_of_table(&database, *table));
        LoadRecord {
            txn,
            label: prepared.label.clone(),
            tables: tables.map(str::to_owned).collect(),
            database,
            ..LoadRecord::default()
        }
    });
    let records: BTreeMap<_, _> =
        prepared.chain(context.records.recent_loads()).map(|record| (record.txn, record)).collect();
    let describe =
        |LoadRecord { txn, label, kind, user, database, tables, counts, began_micros, ended_micros, error }| {
            let state = match ended_micros.filter(|&ended| ended <= context.now_micros) {
                _ if catalog.is_committed(txn) => "FINISHED",
                _ if catalog.prepared(txn).is_some() => "PREPARED",
                Some(_) => "CANCELLED",
                None => "LOADING",
            };
            let [began, ended] = [Some(began_micros).filter(|&micros| micros > 0), ended_micros]
                .map(|time| time.map(|time| context.shown_time(time)));
            let sunk = if state == "CANCELLED" { 0 } else { counts.loaded };
            let rows = row![counts.total(), sunk, counts.rejected, counts.unselected, counts.bytes];
            [row![txn.0, label, database, tables.join(", "), user, kind, state, began, ended], rows, row![error]]
                .concat()
        };
    records.into_values().map(describe).collect()
}
