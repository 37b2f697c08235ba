//! Which table each source table goes to, and the shape that it needs.

use futures::TryStreamExt;
use staffa_catalog::jobs::{Channel, Job, SourceColumn, SourceTable, SyncedTable};
use staffa_common::schema::{KeyModel, TableSchema};
use staffa_common::{DataType, Error, Result};
use staffa_parser::{ParseOptions, Statement, parse_first, quote_name, quote_text};
use staffa_schema::{create_table, define_table, run_ddl};

use super::statements::Name;
use super::values::Kind;
use crate::{Streams, table_name};

/// In a table that several source tables merge into, the one that each row came from. It is part of the key.
pub(super) const SOURCE_COLUMN: &str = "_source";

/// `*` stands for any text.
fn matches(pattern: &str, name: &str) -> bool {
    let Some((first, pattern)) = pattern.split_once('*') else { return pattern == name };
    let (middle, last) = pattern.rsplit_once('*').unwrap_or(("", pattern));
    let inside = name.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    middle.split('*').fold(inside, |rest, part| Some(rest?.split_once(part)?.1)).is_some()
}

pub(super) fn takes(channel: &Channel, (database, name): &Name) -> bool {
    matches(&channel.database, database) && matches(&channel.table, name)
}

/// Lists the tables that the job's channels match and that it does not know yet.
pub(super) fn add_new(job: &Job, tables: &mut Vec<SyncedTable>, names: &[Name]) {
    let channels = &job.definition.channels;
    for both @ (database, name) in names {
        let is_match = |channel: &&Channel| takes(channel, both);
        let is_known =
            || tables.iter().flat_map(|table| &table.sources).any(|own| (&own.database, &own.name) == (database, name));
        let Some(channel) = channels.iter().find(is_match).filter(|_| !is_known()) else { continue };
        let target = channel.target.as_ref().unwrap_or(name);
        let feeds =
            |other: &&Channel| other.target.as_ref().map_or_else(|| other.table == *target, |own| own == target);
        let is_merged = channel.database.contains('*')
            || channel.target.is_some() && channel.table.contains('*')
            || channels.iter().filter(feeds).count() > 1
            || job.definition.source.contains_key("shard_name");
        let place = tables.iter().position(|table| table.name == *target).unwrap_or_else(|| {
            tables.push(SyncedTable { name: target.clone(), is_merged, ..SyncedTable::default() });
            tables.len() - 1
        });
        tables[place].sources.push(SourceTable {
            database: database.clone(),
            name: name.clone(),
            needs_copy: true,
            ..SourceTable::default()
        });
    }
}

pub(super) fn is_foreign(job: &Job, database: &str) -> bool {
    !job.definition.channels.iter().any(|channel| matches(&channel.database.to_lowercase(), &database.to_lowercase()))
}

pub(super) fn check_matched(channel: &Channel, names: &[Name]) -> Result<()> {
    match names.iter().any(|name| takes(channel, name)) {
        true => Ok(()),
        false => Err(Error::invalid(format!(
            "the source has no table {}.{} that this user can see",
            channel.database, channel.table
        ))),
    }
}

/// What [`SOURCE_COLUMN`] holds.
pub(super) fn source_label(job: &Job, source: &SourceTable) -> String {
    let shard = job.definition.source.get("shard_name").map(|shard| format!("{shard}/")).unwrap_or_default();
    format!("{shard}{}.{}", source.database, source.name)
}

/// The source's key, or none if a table here could not have it.
pub(super) fn key_of(source: &SourceTable) -> &[String] {
    let is_float = |column: &SourceColumn| ["float", "double"].iter().any(|name| column.column_type.starts_with(name));
    if source.columns.iter().any(|column| source.key.contains(&column.name) && is_float(column)) {
        &[]
    } else {
        &source.key
    }
}

pub(super) fn kinds_of(source: &SourceTable) -> Result<Vec<Kind>> {
    let kind = |column: &SourceColumn| Kind::of(column, key_of(source).contains(&column.name));
    source
        .columns
        .iter()
        .map(kind)
        .collect::<Result<_>>()
        .map_err(|error| error.at(format_args!("{}.{}", source.database, source.name)))
}

/// Lengths are checked value by value.
pub(super) fn holds(own: DataType, wanted: DataType) -> bool {
    own == wanted
        || matches!(
            (own, wanted),
            (DataType::Varchar(_), DataType::Varchar(_)) | (DataType::Varbinary(_), DataType::Varbinary(_))
        )
}

impl Streams {
    async fn define(&self, text: &str) -> Result<()> {
        let catalog = &self.ingest.catalog;
        match parse_first(text, ParseOptions::default())?.statement {
            Statement::CreateTable(statement) => {
                create_table(catalog, define_table(catalog, statement, None, None)?, false).await
            }
            Statement::Ddl(statement) => run_ddl(catalog, statement, None, "").await,
            _ => Err(Error::internal("a sync wrote a statement that defines nothing")),
        }
    }

    pub(super) async fn add_column(
        &self,
        job: &Job,
        table: &str,
        name: &str,
        data_type: DataType,
        default: Option<&str>,
    ) -> Result<()> {
        let ([database, table, name], default) =
            ([&job.database, table, name].map(quote_name), default.map_or("NULL".to_owned(), quote_text));
        self.define(&format!("ALTER TABLE {database}.{table} ADD COLUMN {name} {data_type} NULL DEFAULT {default}"))
            .await
    }

    /// Makes the table, or adds the columns that it lacks for `source`. Refuses one that could not hold its rows.
    pub(super) async fn fit(&self, job: &Job, target: &mut SyncedTable, source: &SourceTable) -> Result<()> {
        let place = format!("table '{}' for {}.{}", target.name, source.database, source.name);
        if !target.is_merged && target.sources.len() > 1 {
            return Err(
                Error::invalid("another source table goes there too; merge them with a pattern and INTO").at(place)
            );
        }
        let named = source
            .columns
            .iter()
            .map(|column| column.name.as_str())
            .zip(kinds_of(source)?.iter().map(Kind::data_type).collect::<Vec<_>>());
        let columns: Vec<_> = named.chain(target.is_merged.then_some((SOURCE_COLUMN, DataType::STRING))).collect();
        let mut key: Vec<_> = key_of(source).iter().map(String::as_str).collect();
        key.extend((target.is_merged && !key.is_empty()).then_some(SOURCE_COLUMN));
        if self.ingest.catalog.snapshot().await?.relation(&job.database, &target.name).is_err() {
            let key = (!key.is_empty()).then(|| {
                format!("PRIMARY KEY ({})", Vec::from_iter(key.iter().map(|name| quote_name(name))).join(", "))
            });
            let parts = Vec::from_iter(
                columns.iter().map(|(name, data_type)| format!("{} {data_type}", quote_name(name))).chain(key),
            );
            let text = format!(
                "CREATE TABLE {}.{} ({})",
                quote_name(&job.database),
                quote_name(&target.name),
                parts.join(", ")
            );
            self.define(&text).await.map_err(|error| error.at(&place))?;
        }
        let snapshot = self.ingest.catalog.snapshot().await?;
        let table = snapshot.table(&job.database, &target.name)?;
        let schema = &table.definition.schema;
        check_shape(schema, &columns, &key)
            .map_err(|fault| Error::invalid(format!("{fault}; drop the table, and a copy makes it anew")).at(&place))?;
        // A copy replaces the table's rows, or in a merged table those of its own source.
        let is_shared = target.is_merged && schema.position_named(SOURCE_COLUMN).is_some();
        if target.id != Some(table.id) && !is_shared {
            let mut rows = self.tables.scan(&snapshot, table_name(&job.database, &target.name), &[], None).await?;
            while let Some((addresses, _)) = rows.try_next().await? {
                if !addresses.is_empty() {
                    return Err(Error::invalid("it has rows already, which a copy would replace; empty it or drop it")
                        .at(place));
                }
            }
        }
        // What any of its sources has loaded went with the old table.
        if target.id.replace(table.id) != Some(table.id) {
            target.sources.iter_mut().for_each(|source| source.needs_copy = true);
        }
        for (name, data_type) in columns.into_iter().filter(|(name, _)| schema.position_named(name).is_none()) {
            self.add_column(job, &target.name, name, data_type, None).await?;
        }
        Ok(())
    }
}

fn check_shape(schema: &TableSchema, columns: &[(&str, DataType)], key: &[&str]) -> Result<(), String> {
    let has_key = match schema.model {
        KeyModel::Duplicate => key.is_empty(),
        KeyModel::Aggregate => false,
        KeyModel::Unique | KeyModel::Primary => {
            let is_own = |name: &&str| {
                schema.position_named(name).is_some_and(|place| schema.key.contains(&schema.columns[place].id))
            };
            schema.sequence.is_none() && schema.key.len() == key.len() && key.iter().all(is_own)
        }
    };
    if !has_key {
        return Err(if key.is_empty() {
            "it must be a duplicate key table".to_owned()
        } else {
            format!("its primary key must be ({})", key.join(", "))
        });
    }
    let own_type = |name| schema.position_named(name).map(|place| schema.columns[place].data_type);
    let unfit = columns
        .iter()
        .find_map(|&(name, wanted)| Some((name, own_type(name).filter(|own| !holds(*own, wanted))?, wanted)));
    unfit
        .map_or(Ok(()), |(name, own, wanted)| Err(format!("column `{name}` is {own}, but the source's needs {wanted}")))
}
