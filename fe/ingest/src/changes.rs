//! The settings by which a load deletes rows, or changes only some of their columns.

use staffa_common::manifest::MergeRule;
use staffa_common::schema::{Column, KeyModel, TableSchema};
use staffa_common::{DataType, Error, ErrorKind, Result};
use staffa_load::computed::Assignment;
use staffa_load::operations::{DORIS_DELETE_SIGN, STARROCKS_OPERATION};

use crate::Settings;

/// Makes numbers of `__op = 'upsert'` and `__op = 'delete'`.
pub(crate) fn spell_operation(Assignment { name, expression }: &mut Assignment) {
    let word = expression.trim().to_lowercase().replace('"', "'");
    let number = ["'upsert'", "'delete'"].iter().position(|own| *own == word);
    if let Some(number) = number.filter(|_| name.eq_ignore_ascii_case(STARROCKS_OPERATION)) {
        *expression = number.to_string();
    }
}

impl Settings<'_> {
    pub(crate) fn delete_condition(&self) -> Result<Option<String>> {
        let kind = self.text(&["merge_type"])?.unwrap_or("append");
        match (kind.to_lowercase().as_str(), self.text(&["delete"])?) {
            ("append", None) => Ok(None),
            ("delete", None) => Ok(Some("TRUE".to_owned())),
            ("merge", Some(condition)) => Ok(Some(condition.to_owned())),
            _ => Err(self.unfit(
                "merge_type",
                kind,
                "APPEND or DELETE with no condition to delete by, or MERGE with one",
            )),
        }
    }

    pub(crate) fn hidden_columns(&self) -> Result<Vec<String>> {
        match self.text(&["hidden_columns"])? {
            Some(name) if !name.trim().eq_ignore_ascii_case(DORIS_DELETE_SIGN) => {
                Err(self.unfit("hidden_columns", name, DORIS_DELETE_SIGN))
            }
            name => Ok(name.map(|_| DORIS_DELETE_SIGN.to_owned()).into_iter().collect()),
        }
    }

    fn is_partial(&self) -> Result<bool> {
        let mode = self.text(&["unique_key_update_mode"])?.unwrap_or("upsert");
        let is_fixed = mode.eq_ignore_ascii_case("update_fixed_columns");
        if !is_fixed && !mode.eq_ignore_ascii_case("upsert") {
            return Err(self.unfit("unique_key_update_mode", mode, "UPSERT or UPDATE_FIXED_COLUMNS"));
        }
        Ok(is_fixed || self.flag("partial_update")? == Some(true) || self.flag("partial_columns")? == Some(true))
    }

    fn column<'t>(&self, setting: &str, table: &'t TableSchema) -> Result<Option<&'t Column>> {
        let find = |name: &str| {
            let unknown = || {
                Error::new(ErrorKind::UnknownColumn, format!("Unknown column '{name}' in {}", self.subject(setting)))
            };
            table.position_named(name.trim_matches('`')).map(|position| &table.columns[position]).ok_or_else(unknown)
        };
        self.text(&[setting])?.map(find).transpose()
    }

    /// `fields` and `assignments` are those of `columns`.
    pub(crate) fn merge_rule(
        &self,
        table: &TableSchema,
        fields: Option<&[String]>,
        assignments: &[Assignment],
    ) -> Result<Option<MergeRule>> {
        if self.column("function_column.sequence_col", table)?.is_some_and(|column| table.sequence != Some(column.id)) {
            return Err(Error::invalid("function_column.sequence_col must name the table's sequence column"));
        }
        let mut rule = MergeRule { condition: self.column("merge_condition", table)?.cloned(), ..MergeRule::default() };
        if self.is_partial()? {
            let fields =
                fields.ok_or_else(|| Error::invalid(format!("a partial update needs {}", self.subject("columns"))))?;
            let names = fields.iter().chain(assignments.iter().map(|own| &own.name));
            rule.given = Some(names.filter_map(|name| Some(table.columns[table.position_named(name)?].id)).collect());
        }
        if rule == MergeRule::default() {
            return Ok(None);
        }
        // These words tell the StarRocks connector not to retry.
        if !matches!(table.model, KeyModel::Unique | KeyModel::Primary) {
            return Err(Error::invalid(
                "Only primary key table support partial update and merge_condition, or a unique key table",
            ));
        }
        if let Some(&key) = table.key.iter().find(|&&key| !rule.gives(key)) {
            return Err(Error::invalid(format!(
                "a partial update must give the key column `{}`",
                table.column(key).name
            )));
        }
        let is_fit = |column: &Column| {
            let has_order = !column.data_type.is_sketch() && column.data_type != DataType::Json;
            has_order && rule.gives(column.id) && !table.key.contains(&column.id) && table.sequence.is_none()
        };
        if !rule.condition.iter().all(is_fit) {
            return Err(Error::invalid(
                "merge_condition must be a loaded column that has an order and is no key, in a table with no sequence column",
            ));
        }
        rule.needs_old_row =
            table.columns.iter().any(|own| !rule.gives(own.id) && !own.nullable && own.default.is_none());
        Ok(Some(rule))
    }
}
