//! Materialized views. Each belongs to a table, and all but rollups also have a name in its database.

use std::sync::Arc;

use staffa_common::ids::{TableId, ViewId};
use staffa_common::schema::TableSchema;
use staffa_common::view::MaterializedView;
use staffa_common::{Error, ErrorKind, Result};

use crate::commit::conflict;
use crate::ddl::{MAX_VIEWS, ViewChange};
use crate::state::{CatalogState, Relation, Table};

pub(crate) fn is_materialized(database: &str, name: &str) -> Error {
    Error::invalid(format!("'{database}.{name}' is a materialized view, not a table or a plain view"))
}

impl CatalogState {
    /// A rollup is found too, if nothing else has the name and only one table has such a rollup.
    pub fn materialized_view(&self, database: &str, name: &str) -> Option<(&Table, &MaterializedView)> {
        let in_table = |id: &TableId| Some((&*self.tables[id], self.tables[id].view_named(name)?));
        match self.databases.get(database)?.relations.get(name) {
            Some(Relation::Materialized(id)) => in_table(id),
            Some(_) => None,
            None => {
                let mut rollups = self.tables_in(database).filter_map(|(_, id)| in_table(&id));
                rollups.next().filter(|_| rollups.next().is_none())
            }
        }
    }

    /// `None` unless the table is in this database.
    pub fn name_in(&self, database: &str, table: TableId) -> Option<&str> {
        self.tables_in(database).find(|(_, id)| *id == table).map(|(name, _)| name)
    }

    fn tables_in(&self, database: &str) -> impl Iterator<Item = (&str, TableId)> + use<'_> {
        let relations = self.databases.get(database).into_iter().flat_map(|database| &database.relations);
        relations.filter_map(|(name, relation)| match relation {
            Relation::Table(id) => Some((name.as_str(), *id)),
            _ => None,
        })
    }

    pub(crate) fn change_views(&mut self, database: &str, table: TableId, change: ViewChange) -> Result<()> {
        let before = self.table_by_id(table)?.clone();
        if self.name_in(database, table).is_none() {
            return Err(Error::invalid(format!(
                "a materialized view in '{database}' must read a table of that database"
            )));
        }
        let mut views = Vec::clone(&before.views);
        let position = |views: &[MaterializedView], id: ViewId| {
            let position = views.iter().position(|view| view.derivation.id == id);
            position.ok_or_else(|| Error::new(ErrorKind::UnknownTable, "the materialized view has been dropped"))
        };
        match change {
            ViewChange::Add { schema_version, views: added } => {
                let schema = &before.definition.schema;
                let exists = |id| schema.columns.iter().any(|column| column.id == id);
                let mut read = added.iter().flat_map(|view| view.derivation.columns_read());
                if schema_version != schema.version || !read.all(exists) {
                    return Err(conflict("another statement changed the table's columns"));
                }
                if views.len() + added.len() > MAX_VIEWS {
                    let limit = format!("a table has at most {MAX_VIEWS} materialized views and rollups");
                    return Err(Error::new(ErrorKind::LimitExceeded, limit));
                }
                for mut view in added {
                    self.give_id(&mut view);
                    views.push(view);
                }
            }
            ViewChange::Drop(ids) => {
                for id in ids {
                    views.remove(position(&views, id)?);
                }
            }
            ViewChange::Rename(id, name) => views[position(&before.views, id)?].name = name,
            ViewChange::Renew(id) => self.give_id(&mut views[position(&before.views, id)?]),
        }
        before.views.iter().try_for_each(|view| self.unbind_view(database, view))?;
        for (position, view) in views.iter().enumerate() {
            if views[..position].iter().any(|earlier| earlier.name == view.name) {
                let taken = format!("the table already has a materialized view or rollup named '{}'", view.name);
                return Err(Error::new(ErrorKind::TableExists, taken));
            }
            if !view.is_rollup {
                self.bind(database, view.name.clone(), Relation::Materialized(table))?;
            }
        }
        self.changed_table(table)?.views = Arc::new(views);
        Ok(())
    }

    fn give_id(&mut self, view: &mut MaterializedView) {
        Arc::make_mut(&mut view.derivation).id = ViewId(self.take_ids(1));
    }

    pub(crate) fn unbind_view(&mut self, database: &str, view: &MaterializedView) -> Result<()> {
        if view.is_rollup { Ok(()) } else { self.unbind(database, &view.name).map(drop) }
    }
}

impl Table {
    pub fn view_named(&self, name: &str) -> Option<&MaterializedView> {
        self.views.iter().find(|view| view.name == name)
    }

    /// A view's query names its columns, so they can be neither dropped nor renamed.
    pub(crate) fn check_views_keep_columns(&self, next: &TableSchema) -> Result<()> {
        for view in self.views.iter() {
            for old in view.derivation.columns_read().into_iter().map(|id| self.definition.schema.column(id)) {
                if !next.columns.iter().any(|new| new.id == old.id && new.name == old.name) {
                    let kind = if view.is_rollup { "rollup" } else { "materialized view" };
                    return Err(Error::invalid(format!(
                        "column '{}' cannot be dropped or renamed, since the {kind} '{}' reads it",
                        old.name, view.name
                    )));
                }
            }
        }
        Ok(())
    }
}
