//! A load into a table of its own making. The table gets its name in the entry that commits its rows.

use std::sync::Arc;

use staffa_catalog::ddl::NewTable;
use staffa_common::Result;
use staffa_common::ids::TableId;

use crate::writer::joined;
use crate::{Load, LoadOptions, Writer};

/// Drops its table, unless that has a name by then.
pub(crate) struct Unnamed {
    writer: Arc<Writer>,
    table: TableId,
    /// The database and name that the commit asks for.
    pub name: (String, String),
}

impl Writer {
    /// Fails with `TableExists` if the name is taken, and so does the load's commit if it is taken by then.
    pub async fn begin_new_table(self: &Arc<Self>, table: NewTable) -> Result<Load> {
        let (writer, name) = (self.clone(), (table.database.clone(), table.name.clone()));
        // A task of its own, so that the table has its guard even if the caller stops waiting.
        let create = async move { Ok(Unnamed { table: writer.catalog.create_unnamed(table).await?, writer, name }) };
        let unnamed = joined(self.spawn(create)).await?;
        let snapshot = self.catalog.snapshot().await?;
        let (database, table) = (snapshot.database(&unnamed.name.0)?.id, snapshot.table_by_id(unnamed.table)?.clone());
        let mut load = self.begin_on(database, table, LoadOptions::default()).await?;
        load.unnamed = Some(unnamed);
        Ok(load)
    }
}

impl Drop for Unnamed {
    fn drop(&mut self) {
        let (catalog, table) = (self.writer.catalog.clone(), self.table);
        // If this fails, the table goes when there is a majority again, or when this process is fenced.
        self.writer.spawn(async move { catalog.drop_unnamed(table).await });
    }
}
