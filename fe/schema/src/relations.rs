//! Tables, views and system tables seen alike, with the sizes that their manifests give.

use std::borrow::Cow;
use std::collections::HashMap;

use staffa_catalog::state::{CatalogState, Relation, Shard, Table, View};
use staffa_common::ids::PartitionId;
use staffa_common::manifest::{SegmentMeta, Step, StoredView};
use staffa_common::schema::{Column, KeyModel};
use staffa_common::view::MaterializedView;
use staffa_common::{Error, ErrorKind, Result};

use crate::information_schema::{SYSTEM_TABLES, SystemTable, find_system_table};
use crate::names::{INFORMATION_SCHEMA, is_system_database};
use crate::rows::columns_named;

#[derive(Clone, Copy)]
pub(crate) struct Listed<'a> {
    pub database: &'a str,
    pub name: &'a str,
    pub body: Body<'a>,
}

#[derive(Clone, Copy)]
pub(crate) enum Body<'a> {
    Table(&'a Table),
    View(&'a View),
    Materialized(&'a Table, &'a MaterializedView),
    System(&'static SystemTable),
}

/// In order of name.
pub(crate) fn database_names(catalog: &CatalogState) -> Vec<&str> {
    let mut names: Vec<_> = catalog.databases.keys().map(String::as_str).chain([INFORMATION_SCHEMA]).collect();
    names.sort_unstable();
    names
}

impl<'a> Listed<'a> {
    pub fn find(catalog: &'a CatalogState, database: &'a str, name: &'a str) -> Result<Self> {
        if let Some((table, view)) = catalog.materialized_view(database, name) {
            return Ok(Self { database, name, body: Body::Materialized(table, view) });
        }
        if !is_system_database(database) {
            return Ok(Self::stored(catalog, database, name, catalog.relation(database, name)?));
        }
        let unknown = || Error::new(ErrorKind::UnknownTable, format!("Unknown table '{database}.{name}'"));
        find_system_table(name).map(Self::system).ok_or_else(unknown)
    }

    pub fn in_database(catalog: &'a CatalogState, database: &'a str) -> Result<Vec<Self>> {
        if is_system_database(database) {
            return Ok(SYSTEM_TABLES.iter().map(Self::system).collect());
        }
        let relations = catalog.database(database)?.relations.iter();
        Ok(relations.map(|(name, relation)| Self::stored(catalog, database, name, relation)).collect())
    }

    pub fn all(catalog: &'a CatalogState) -> impl Iterator<Item = Self> {
        let listed = |database| Self::in_database(catalog, database).expect("a listed database exists");
        database_names(catalog).into_iter().flat_map(listed)
    }

    fn stored(catalog: &'a CatalogState, database: &'a str, name: &'a str, relation: &'a Relation) -> Self {
        let body = match relation {
            Relation::Table(id) => Body::Table(&catalog.tables[id]),
            Relation::View(view) => Body::View(view),
            Relation::Materialized(id) => {
                let table = &catalog.tables[id];
                Body::Materialized(table, table.view_named(name).expect("a name is bound to a view that exists"))
            }
        };
        Self { database, name, body }
    }

    fn system(table: &'static SystemTable) -> Self {
        Self { database: INFORMATION_SCHEMA, name: table.name, body: Body::System(table) }
    }

    pub fn table(&self) -> Option<&'a Table> {
        if let Body::Table(table) = self.body { Some(table) } else { None }
    }

    pub fn kind(&self) -> &'static str {
        match self.body {
            Body::Table(_) => "BASE TABLE",
            Body::View(_) | Body::Materialized(..) => "VIEW",
            Body::System(_) => "SYSTEM VIEW",
        }
    }

    pub fn comment(&self) -> &'a str {
        match self.body {
            Body::Table(table) => &table.definition.comment,
            Body::View(view) => &view.comment,
            Body::Materialized(_, view) => &view.comment,
            Body::System(_) => "",
        }
    }

    pub fn columns(&self) -> Cow<'a, [Column]> {
        match self.body {
            Body::Table(table) => Cow::Borrowed(&table.definition.schema.columns),
            Body::View(view) => Cow::Borrowed(&view.columns),
            Body::Materialized(_, view) => Cow::Borrowed(&view.columns),
            Body::System(table) => Cow::Owned(columns_named(table.columns)),
        }
    }

    /// A table's bytes include those of its materialized views.
    pub fn size(&self) -> Option<Size> {
        match self.body {
            Body::Table(table) => {
                let mut size = Sizes::of(table).total();
                size.bytes += table.views.iter().map(|view| Size::of_view(table, view).bytes).sum::<u64>();
                Some(size)
            }
            Body::Materialized(table, view) => Some(Size::of_view(table, view)),
            Body::View(_) | Body::System(_) => None,
        }
    }

    /// The table's model, if `column` is in its key.
    pub fn key_model_of(&self, column: &Column) -> Option<KeyModel> {
        let schema = &self.table()?.definition.schema;
        schema.key.contains(&column.id).then_some(schema.model)
    }

    /// The name and columns of the key that identifies a row, if there is one.
    pub fn unique_key(&self) -> Option<(&'static str, impl Iterator<Item = &'a Column> + use<'a>)> {
        let schema = &self.table()?.definition.schema;
        let name = match schema.model {
            KeyModel::Duplicate => return None,
            KeyModel::Primary => "PRIMARY",
            KeyModel::Aggregate | KeyModel::Unique => "UNIQUE",
        };
        Some((name, schema.key.iter().map(|&id| schema.column(id))))
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Size {
    pub rows: u64,
    pub bytes: u64,
}

impl Size {
    /// What is stored, in which a group may have several rows and the latest commits have none.
    pub fn of_view(table: &Table, view: &MaterializedView) -> Self {
        let mut sizes = Sizes::default();
        let stored = table.shards.iter().filter_map(|shard| shard.manifest.view(view.derivation.id));
        stored.flat_map(StoredView::segments).for_each(|segment| sizes.add_segment(segment));
        sizes.total()
    }

    fn add(&mut self, other: Self) {
        self.rows += other.rows;
        self.bytes += other.bytes;
    }
}

/// Exact once a table is compacted. Until then, rows that newer commits replace or delete are still counted.
#[derive(Default)]
pub(crate) struct Sizes(HashMap<PartitionId, Size>);

impl Sizes {
    pub fn of(table: &Table) -> Self {
        let mut sizes = Self::default();
        let parts = table.shards.iter().flat_map(|shard| Self::of_shard(shard).0);
        parts.for_each(|(partition, size)| sizes.add(partition, size));
        sizes
    }

    pub fn of_shard(shard: &Shard) -> Self {
        let mut sizes = Self::default();
        shard.manifest.base.iter().for_each(|segment| sizes.add_segment(segment));
        for step in shard.manifest.pending.iter().flat_map(|commit| &commit.steps) {
            match step {
                Step::Segment(segment) => sizes.add_segment(segment),
                Step::LogBatch { rows: all_rows, bytes, partitions, .. } => {
                    for &(partition, rows) in partitions {
                        let rows = u64::from(rows);
                        sizes.add(partition, Size { rows, bytes: bytes * rows / u64::from(*all_rows).max(1) });
                    }
                }
                Step::Clear(cleared) => cleared.iter().for_each(|partition| _ = sizes.0.remove(partition)),
                Step::DeleteMarks(_) | Step::Merge(_) => {}
            }
        }
        sizes
    }

    fn add(&mut self, partition: PartitionId, size: Size) {
        self.0.entry(partition).or_default().add(size);
    }

    fn add_segment(&mut self, segment: &SegmentMeta) {
        let live = segment.rows - segment.delete_marks.map_or(0, |marks| marks.rows);
        self.add(segment.partition, Size { rows: live.into(), bytes: segment.bytes });
    }

    pub fn partition(&self, id: PartitionId) -> Size {
        self.0.get(&id).copied().unwrap_or_default()
    }

    pub fn total(&self) -> Size {
        let mut total = Size::default();
        self.0.values().for_each(|&size| total.add(size));
        total
    }
}
