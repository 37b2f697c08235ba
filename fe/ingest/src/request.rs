//! What a load asks for.

use std::sync::Arc;
use std::time::Duration;

use staffa_catalog::jobs::Properties;
use staffa_catalog::state::Table;
use staffa_common::schema::KeyModel;
use staffa_common::{Error, Result};
use staffa_load::computed::Expressions;
use staffa_load::operations::Conditions;
use staffa_load::{Format, ReadOptions};
use staffa_txn::LoadOptions;

use crate::changes::spell_operation;
use crate::{Ingest, Settings};

pub const MAX_TIMEOUT_SECONDS: u64 = 259_200;

/// Settings that would change what a load means, each with the value that asks for nothing.
const REFUSED: [(&str, &str); 2] = [("temporary_partitions", ""), ("negative", "false")];

/// The settings that decide what a row's text means.
pub const LOAD_SETTINGS: &str = "\
    column_separator columns delete empty_field_as_null enclose envelope envelope_table escape format \
    function_column.sequence_col hidden_columns json_root jsonpaths line_delimiter merge_condition merge_type null_value \
    partial_columns partial_update partitions read_json_by_line row_delimiter strict_mode strip_outer_array time_zone \
    timezone trim_double_quotes trim_space unique_key_update_mode where";

#[derive(Clone)]
pub struct LoadRequest {
    pub database: String,
    pub table_name: String,
    pub table: Arc<Table>,
    pub load: LoadOptions,
    pub read: ReadOptions,
    pub max_filter_ratio: Option<f64>,
    pub timeout: Duration,
    /// Those of [`LOAD_SETTINGS`] that were given, by which a rejected row is read again.
    pub(crate) settings: Properties,
}

impl Ingest {
    /// Looks the table up in the catalog as this frontend has it, so the caller has just taken a snapshot.
    pub fn request(&self, settings: Settings, user: &str, database: &str, table_name: &str) -> Result<LoadRequest> {
        for (name, harmless) in REFUSED {
            if settings.text(&[name])?.is_some_and(|value| !value.eq_ignore_ascii_case(harmless)) {
                return Err(Error::unsupported(settings.subject(name)));
            }
        }
        let table = self.catalog.current().table(database, table_name)?.clone();
        let (format, compression) = settings.format(&self.spool_dir)?;
        let (zone, now_micros) = (self.zone(settings)?, self.catalog.now_micros());
        let (columns, mut assignments) = settings.names("columns")?;
        assignments.iter_mut().for_each(spell_operation);
        let rule = settings.merge_rule(&table.definition.schema, columns.as_deref(), &assignments)?;
        let (selects, deletes) = (settings.text(&["where"])?.map(str::to_owned), settings.delete_condition()?);
        let (json_paths, json_root) = settings.json_paths(&format)?;
        let envelope = settings.envelope(rule.is_none())?;
        if envelope.is_some() && (json_paths.is_some() || !matches!(format, Format::Json { .. })) {
            return Err(Error::invalid("an envelope needs the format json, with no jsonpaths"));
        } else if envelope.is_some() && !matches!(table.definition.schema.model, KeyModel::Unique | KeyModel::Primary) {
            return Err(Error::invalid(
                "an envelope needs a primary or unique key table, since it updates and deletes",
            ));
        }
        let bind = || (self.bind_for)(user, zone, now_micros);
        let (partitions, strays) = settings.names("partitions")?;
        if !strays.is_empty() {
            return Err(Error::unsupported(format!("an expression in {}", settings.subject("partitions"))));
        }
        let read = ReadOptions {
            compression,
            columns,
            trailing_columns: settings.hidden_columns()?,
            json_paths,
            json_root,
            envelope,
            expressions: (!assignments.is_empty()).then(|| Expressions { assignments, bind: bind() }),
            conditions: (selects.is_some() || deletes.is_some()).then(|| Conditions { selects, deletes, bind: bind() }),
            is_partial: rule.as_ref().is_some_and(|rule| rule.given.is_some()),
            is_empty_null: settings.flag("empty_field_as_null")? == Some(true),
            null_text: settings.bytes(&["null_value"])?,
            strict: settings.flag("strict_mode")?.unwrap_or(true),
            zone,
            now_micros,
            ..ReadOptions::new(format)
        };
        let given = |name: &str| Some((name.to_owned(), settings.text(&[name]).ok()??.to_owned()));
        let seconds = settings.number(&["timeout"], 1, MAX_TIMEOUT_SECONDS)?.unwrap_or(MAX_TIMEOUT_SECONDS);
        Ok(LoadRequest {
            database: database.to_owned(),
            table_name: table_name.to_owned(),
            table,
            load: LoadOptions { partitions, rule: rule.map(Into::into), ..LoadOptions::default() },
            read,
            max_filter_ratio: settings.number(&["max_filter_ratio"], 0.0, 1.0)?,
            timeout: Duration::from_secs(seconds),
            settings: LOAD_SETTINGS.split(' ').filter_map(given).collect(),
        })
    }
}
