//! `ALTER`, `RENAME` and `DROP`.

use sqlparser::tokenizer::Token;
use staffa_common::{Error, Result};

use super::resource_groups::GROUP;
use crate::definition::{ColumnChange, ColumnPlace, TableChange, ViewName};
use crate::reader::Reader;
use crate::{BuildViews, DdlStatement, Statement, TableName};

impl Reader<'_> {
    pub(super) fn drop_object(&mut self) -> Result<DdlStatement> {
        let statement = if self.take_any(&["DATABASE", "SCHEMA"]) {
            DdlStatement::DropDatabase { if_exists: self.take("IF EXISTS"), name: self.database_name()? }
        } else if self.take("TABLE") {
            DdlStatement::DropTable { if_exists: self.take("IF EXISTS"), name: self.table_name()? }
        } else if self.take("VIEW") {
            DdlStatement::DropView { if_exists: self.take("IF EXISTS"), name: self.table_name()? }
        } else if self.take_any(GROUP) {
            self.drop_group()?
        } else if self.take("MATERIALIZED VIEW") {
            DdlStatement::DropMaterializedView { if_exists: self.take("IF EXISTS"), name: self.view_name()? }
        } else {
            return Err(self.unsupported_form("DROP"));
        };
        if *self.peek(0) == Token::Comma {
            return Err(Error::unsupported("DROP of several names at once"));
        }
        // There is no recycle bin, so every drop is forced.
        self.take("FORCE");
        Ok(statement)
    }

    pub(super) fn rename_table(&mut self) -> Result<DdlStatement> {
        let table = self.table_name()?;
        self.expect("TO")?;
        Ok(DdlStatement::AlterTable { table, change: TableChange::Rename(self.table_name()?) })
    }

    pub(super) fn alter(&mut self) -> Result<Statement> {
        if self.take("USER") {
            return self.alter_user().map(Statement::Ddl);
        }
        if self.take("SYSTEM") {
            return self.alter_system();
        }
        if self.take("VIEW") {
            return self.view(true, true);
        }
        if self.take("MATERIALIZED VIEW") {
            return self.alter_materialized_view().map(Statement::Ddl);
        }
        if self.take_any(GROUP) {
            return self.alter_group().map(Statement::Ddl);
        }
        if !self.take("TABLE") {
            return Err(self.unsupported_form("ALTER"));
        }
        let table = self.table_name()?;
        if self.take_any(&["COMPACT", "BASE COMPACT", "CUMULATIVE COMPACT"]) {
            return Ok(Statement::Compact(table));
        }
        if self.take("ADD ROLLUP") {
            return Ok(Statement::BuildViews(BuildViews::AddRollups { table, rollups: self.list(Self::rollup)? }));
        }
        if self.take("RENAME ROLLUP") {
            let name = ViewName { view: TableName { database: None, name: self.name()? }, table: Some(table) };
            return Ok(Statement::Ddl(DdlStatement::RenameMaterializedView { name, to: self.name()? }));
        }
        Ok(Statement::Ddl(DdlStatement::AlterTable { table, change: self.table_change()? }))
    }

    fn table_change(&mut self) -> Result<TableChange> {
        let refused = [
            "RENAME PARTITION",
            "ADD TEMPORARY PARTITION",
            "DROP TEMPORARY PARTITION",
            "DROP PARTITIONS",
            "DROP INDEX",
            "ADD CONSTRAINT",
            "ADD PRIMARY KEY",
            "DROP PRIMARY KEY",
            "ADD UNIQUE",
            "ADD FOREIGN KEY",
            "SWAP WITH",
            "REPLACE WITH TABLE",
            "DISTRIBUTED BY",
            "ORDER BY",
        ];
        self.refuse("ALTER TABLE ...", &refused)?;
        Ok(if self.take("ADD PARTITION") {
            let partition = self.single_partition()?;
            self.refuse("ADD PARTITION ...", &["DISTRIBUTED BY"])?;
            TableChange::AddPartitions(partition)
        } else if self.take("ADD PARTITIONS") {
            TableChange::AddPartitions(self.bulk_partitions()?)
        } else if self.take("DROP PARTITION") {
            let change = TableChange::DropPartition { if_exists: self.take("IF EXISTS"), name: self.name()? };
            self.take("FORCE");
            change
        } else if self.take("DROP ROLLUP") {
            TableChange::DropRollups(self.list(Self::name)?)
        } else if self.take("ADD INDEX") {
            self.name()?;
            TableChange::IndexHint(self.index_columns()?)
        } else if self.take("SET") {
            TableChange::SetProperties(self.properties()?)
        } else if !self.at("RENAME COLUMN") && self.take_any(&["RENAME TO", "RENAME AS", "RENAME"]) {
            TableChange::Rename(self.table_name()?)
        } else {
            TableChange::Columns(self.list(Self::column_changes)?.concat())
        })
    }

    fn column_changes(&mut self) -> Result<Vec<ColumnChange>> {
        if self.take_any(&["ADD COLUMN", "ADD"]) {
            match self.peek(0) {
                Token::LParen => self.bracketed_list(Self::added_column),
                _ => Ok(vec![self.added_column()?]),
            }
        } else if self.take_any(&["DROP COLUMN", "DROP"]) {
            Ok(vec![ColumnChange::Drop(self.name()?)])
        } else if self.take("RENAME COLUMN") {
            let from = self.name()?;
            self.take("TO");
            Ok(vec![ColumnChange::Rename { from, to: self.name()? }])
        } else {
            Err(self.unsupported_form("ALTER TABLE ..."))
        }
    }

    fn added_column(&mut self) -> Result<ColumnChange> {
        let (column, is_primary_key) = self.column()?;
        if is_primary_key {
            return Err(Error::unsupported("adding a PRIMARY KEY column"));
        }
        let place = if self.take("FIRST") {
            ColumnPlace::First
        } else if self.take("AFTER") {
            ColumnPlace::After(self.name()?)
        } else {
            ColumnPlace::Last
        };
        Ok(ColumnChange::Add { column, place })
    }
}
