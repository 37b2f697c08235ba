//! Applies DDL: the checks that need the current state.

use std::collections::BTreeSet;
use std::ops::RangeBounds;
use std::sync::Arc;

use imbl::OrdMap;
use staffa_common::ids::{ColumnId, DatabaseId, TableId};
use staffa_common::partition::{Distribution, PartitionBounds, Partitioning};
use staffa_common::schema::TableSchema;
use staffa_common::{Error, ErrorKind, Result};

use crate::commit::conflict;
use crate::ddl::{Ddl, NewPartition, NewTable};
use crate::placement::Shard;
use crate::state::{CatalogState, Database, Relation, Table, TableDefinition, View};
use crate::views::is_materialized;

impl CatalogState {
    pub(crate) fn alter(&mut self, ddl: Ddl) -> Result<()> {
        if !matches!(ddl, Ddl::AddPartitions { .. } | Ddl::DropPartition { .. } | Ddl::Truncate { .. }) {
            self.definitions_version += 1;
        }
        match ddl {
            Ddl::CreateDatabase { name } => self.create_database(name)?,
            Ddl::DropDatabase { name } => self.drop_database(&name)?,
            Ddl::CreateTable(table) => {
                let (database, name) = (table.database.clone(), table.name.clone());
                let id = self.create_unnamed(table)?;
                self.bind(&database, name, Relation::Table(id))?;
            }
            Ddl::DropTable { database, name } => {
                let table = self.table(&database, &name)?.clone();
                table.views.iter().try_for_each(|view| self.unbind_view(&database, view))?;
                self.retire_table(table.id);
                self.unbind(&database, &name)?;
            }
            Ddl::CreateView { database, name, view, replace } => self.create_view(&database, name, view, replace)?,
            Ddl::DropView { database, name } => match self.unbind(&database, &name)? {
                Relation::View(_) => {}
                Relation::Table(_) => {
                    return Err(Error::invalid(format!("'{database}.{name}' is a table, not a view")));
                }
                Relation::Materialized(_) => return Err(is_materialized(&database, &name)),
            },
            Ddl::ChangeViews { database, table, change } => self.change_views(&database, table, change)?,
            Ddl::SetResourceGroup { name, old, new } => self.set_resource_group(name, old, new)?,
            Ddl::Rename { database, from, to } => self.rename(&database, &from, to)?,
            Ddl::SetSchema { table, schema } => self.table_mut(table)?.set_schema(schema)?,
            Ddl::SetReplicas { table, properties } => self.set_replicas(table, properties)?,
            Ddl::AddPartitions { table, partitions } => self.add_partitions(table, partitions)?,
            Ddl::DropPartition { table, name } => self.drop_partition(table, name)?,
            Ddl::Truncate { table, partitions } => self.truncate(table, partitions)?,
            Ddl::SetPassword { user, password } => {
                *self.users.get_mut(&user).ok_or_else(|| Error::invalid(format!("Unknown user '{user}'")))? = password;
            }
            Ddl::SetGlobal { name, value: Some(value) } => drop(self.globals.insert(name.to_lowercase(), value)),
            Ddl::SetGlobal { name, value: None } => drop(self.globals.remove(&name.to_lowercase())),
        }
        Ok(())
    }

    fn create_database(&mut self, name: String) -> Result<()> {
        if self.databases.contains_key(&name) {
            return Err(Error::new(ErrorKind::DatabaseExists, format!("Database '{name}' already exists")));
        }
        let id = DatabaseId(self.take_ids(1));
        self.databases.insert(name, Database { id, relations: OrdMap::new() });
        Ok(())
    }

    fn drop_database(&mut self, name: &str) -> Result<()> {
        for relation in self.database(name)?.relations.clone().values() {
            if let Relation::Table(id) = relation {
                self.retire_table(*id);
            }
        }
        self.databases.remove(name);
        self.drop_jobs(|job| job.database == name);
        Ok(())
    }

    /// The name must be free, but is not taken.
    pub(crate) fn create_unnamed(&mut self, new: NewTable) -> Result<TableId> {
        let NewTable { database, name, definition, mut partitions, buckets } = new;
        let id = TableId(self.take_ids(1));
        self.check_free(&database, &name)?;
        if definition.partitioning == Partitioning::None {
            partitions.push(NewPartition { name, bounds: PartitionBounds::All });
        }
        let table = Table {
            id,
            next_column_id: check_columns(&definition)?,
            shards: self.place_table(id, self.database(&database)?.id, &definition, buckets)?,
            definition: Arc::new(definition),
            partitions: Arc::default(),
            partition_ids: Default::default(),
            created_micros: self.logged_micros,
            times_emptied: 0,
            views: Arc::default(),
        };
        self.tables.insert(id, Arc::new(table));
        self.add_partitions(id, partitions).map(|()| id)
    }

    /// Drops those of the tables that no name is bound to.
    pub(crate) fn drop_unnamed(&mut self, ids: impl RangeBounds<TableId>) {
        let mut unnamed: BTreeSet<_> = self.tables.range(ids).map(|(id, _)| *id).collect();
        for relation in self.databases.values().flat_map(|database| database.relations.values()) {
            if let Relation::Table(id) = relation {
                unnamed.remove(id);
            }
        }
        unnamed.into_iter().for_each(|id| self.retire_table(id));
    }

    fn retire_table(&mut self, id: TableId) {
        let table = self.tables.remove(&id).expect("a name is bound to a table that exists");
        self.unplace_table(&table);
        self.stop_loads_into(id);
        for shard @ Shard { manifest, .. } in &table.shards {
            let released: BTreeSet<_> = manifest.files().collect();
            self.garbage.release(released, &Vec::from_iter(shard.writers()), self.version);
        }
    }

    fn create_view(&mut self, database: &str, name: String, view: View, replace: bool) -> Result<()> {
        if replace && let Ok(Relation::View(_)) = self.relation(database, &name) {
            self.unbind(database, &name)?;
        }
        self.bind(database, name, Relation::View(Arc::new(view)))
    }

    fn rename(&mut self, database: &str, from: &str, to: String) -> Result<()> {
        let relation = self.unbind(database, from)?;
        if let Relation::Materialized(_) = relation {
            return Err(is_materialized(database, from));
        }
        if let Relation::Table(id) = relation
            && self.tables[&id].definition.partitioning == Partitioning::None
        {
            Arc::make_mut(&mut self.table_mut(id)?.partitions)[0].name.clone_from(&to);
        }
        self.bind(database, to, relation)
    }

    fn check_free(&self, database: &str, name: &str) -> Result<()> {
        if self.database(database)?.relations.contains_key(name) {
            return Err(Error::new(ErrorKind::TableExists, format!("Table '{database}.{name}' already exists")));
        }
        Ok(())
    }

    pub(crate) fn bind(&mut self, database: &str, name: String, relation: Relation) -> Result<()> {
        self.check_free(database, &name)?;
        self.databases[database].relations.insert(name, relation);
        Ok(())
    }

    pub(crate) fn unbind(&mut self, database: &str, name: &str) -> Result<Relation> {
        let relation = self.relation(database, name)?.clone();
        self.databases[database].relations.remove(name);
        Ok(relation)
    }
}

impl Table {
    fn set_schema(&mut self, schema: TableSchema) -> Result<()> {
        let old = &self.definition.schema;
        if schema.version != old.version + 1 {
            return Err(conflict("another statement changed the table's columns"));
        }
        // Old segments still hold a dropped column's values under its id.
        let old_ids = column_ids(old);
        let mut added = schema.columns.iter().filter(|column| !old_ids.contains(&column.id));
        if let Some(column) = added.find(|column| column.id < self.next_column_id) {
            return Err(Error::invalid(format!("column '{}' takes the id of a dropped column", column.name)));
        }
        self.check_views_keep_columns(&schema)?;
        Arc::make_mut(&mut self.definition).schema = Arc::new(schema);
        self.next_column_id = self.next_column_id.max(check_columns(&self.definition)?);
        Ok(())
    }
}

/// Checks that the table has every column that its definition names. Returns the id after the greatest.
fn check_columns(definition: &TableDefinition) -> Result<ColumnId> {
    let schema = &definition.schema;
    let ids = column_ids(schema);
    let bucket_key = match &definition.distribution {
        Distribution::Hash(columns) => columns.as_slice(),
        Distribution::Random => &[],
    };
    let named =
        [&schema.key, &schema.sort_key, schema.sequence.as_slice(), definition.partitioning.columns(), bucket_key];
    if let Some(id) = named.into_iter().flatten().find(|id| !ids.contains(id)) {
        return Err(Error::invalid(format!("the table's keys need column {id}, which it would not have")));
    }
    match ids.last() {
        Some(last) if ids.len() == schema.columns.len() => Ok(ColumnId(last.0 + 1)),
        _ => Err(Error::invalid("a table needs at least one column, and each column its own id")),
    }
}

fn column_ids(schema: &TableSchema) -> BTreeSet<ColumnId> {
    schema.columns.iter().map(|column| column.id).collect()
}
