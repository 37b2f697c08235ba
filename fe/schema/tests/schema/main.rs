//! Tests of DDL, SHOW, variables and information_schema, on a real catalog.

mod alter;
mod listings;
mod partitions;
mod tables;
mod variables;

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use staffa_catalog::nodes::NodeChange;
use staffa_catalog::state::Table;
use staffa_catalog::{Catalog, Origin};
use staffa_common::clock::ManualClock;
use staffa_common::fs::DiskFileSystem;
use staffa_common::ids::NodeId;
use staffa_common::session::ResultColumn;
use staffa_common::text::format_value;
use staffa_common::{DataType, Result, Value};
use staffa_parser::{ParseOptions, Statement, parse_first};
use staffa_rpc::Network;
use staffa_schema::{
    Process, Records, ShowPlan, SystemContext, Variables, ViewProposal, create_table, create_view, run_ddl, show,
};

/// A catalog with one backend, and the current database `d`.
struct Server {
    catalog: Arc<Catalog>,
    clock: Arc<ManualClock>,
    _folder: tempfile::TempDir,
}

impl Server {
    async fn start() -> Self {
        let (folder, clock) = (tempfile::tempdir().unwrap(), Arc::new(ManualClock::default()));
        let (fs, network) = (Arc::new(DiskFileSystem), Network::new(NodeId(1), Some(1), Default::default()));
        let catalog = Catalog::open(fs, folder.path(), clock.clone(), network, 1, Origin::Found, Default::default());
        let catalog = catalog.await.unwrap();
        catalog.change_nodes(NodeChange::AddBackend(NodeId(1), Default::default())).await.unwrap();
        let server = Self { catalog, clock, _folder: folder };
        server.run("CREATE DATABASE d").await;
        server
    }

    /// There is no query engine here, so every query is taken to give an INT `a` and a bare NULL `b`.
    async fn try_run(&self, sql: &str) -> Result<()> {
        let column =
            |name: &str, data_type| ResultColumn { name: name.into(), data_type, nullable: true, origin: None };
        let result = vec![column("a", DataType::Int), column("b", DataType::Null)];
        match parse_first(sql, ParseOptions::default())?.statement {
            Statement::CreateTable(table) => {
                let result = table.query.is_some().then_some(result);
                let if_not_exists = table.if_not_exists;
                create_table(
                    &self.catalog,
                    staffa_schema::define_table(&self.catalog, table, result, Some("d"))?,
                    if_not_exists,
                )
                .await
            }
            Statement::CreateView(view) => create_view(&self.catalog, view, result, Some("d")).await,
            Statement::Ddl(ddl) => run_ddl(&self.catalog, ddl, Some("d"), "root").await,
            other => panic!("not DDL: {other:?}"),
        }
    }

    async fn run(&self, sql: &str) {
        self.try_run(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
    }

    async fn refuses(&self, sql: &str, message: &str) {
        let error = self.try_run(sql).await.expect_err(sql);
        assert!(error.message.contains(message), "{sql}: {error}");
    }

    fn table(&self, name: &str) -> Arc<Table> {
        self.catalog.current().table("d", name).unwrap().clone()
    }

    fn in_context<T>(&self, read: impl FnOnce(&SystemContext) -> T) -> T {
        let process = |id, statement: Option<&str>| Process {
            id,
            user: "root".into(),
            host: "client:1".into(),
            database: None,
            elapsed: Duration::from_secs(2),
            statement: statement.map(str::to_owned),
            resource_group: None,
            is_queued: false,
        };
        let processes =
            || vec![process(2, Some("SET PASSWORD = 'secret'")), process(1, None), process(3, Some("SELECT 1"))];
        let catalog = self.catalog.current();
        read(&SystemContext {
            catalog: &catalog,
            variables: &Variables::new(&catalog),
            database: Some("d"),
            now_micros: 0,
            processes: &processes,
            records: self,
        })
    }

    fn plan(&self, sql: &str) -> Result<ShowPlan> {
        let Statement::Show(statement) = parse_first(sql, ParseOptions::default())?.statement else { panic!("{sql}") };
        self.in_context(|context| show(statement, context, &Default::default()))
    }

    fn show(&self, sql: &str, columns: &str) -> Vec<String> {
        lines(&self.plan(sql).unwrap().rows, columns)
    }

    /// Gives `SHOW CREATE TABLE`, after checking that it makes the same table again.
    async fn round_trip(&self, name: &str) -> String {
        let show_create =
            || self.show(&format!("SHOW CREATE TABLE `{}`", name.replace('`', "``")), "Create Table").remove(0);
        let (text, before) = (show_create(), self.table(name));
        self.run(&format!("DROP TABLE `{}`", name.replace('`', "``"))).await;
        self.run(&text).await;
        assert_eq!(show_create(), text);
        let after = self.table(name);
        // A table that was altered has other column ids.
        if before.definition.schema.version == 0 {
            assert_eq!(after.definition, before.definition, "{text}");
        }
        let named_bounds =
            |table: &Table| table.partitions.iter().map(|p| (p.name.clone(), p.bounds.clone())).collect::<Vec<_>>();
        assert!(named_bounds(&after) == named_bounds(&before) || after.partitions.is_empty(), "{text}");
        text
    }
}

impl Records for Server {
    fn recent_loads(&self) -> Vec<staffa_common::loads::LoadRecord> {
        Vec::new()
    }

    fn view_proposals(&self) -> Vec<ViewProposal> {
        Vec::new()
    }
}

/// The chosen columns of each row, joined by `|`.
fn lines(batch: &RecordBatch, columns: &str) -> Vec<String> {
    let cell = |name: &str, row| {
        let array = batch.column_by_name(name).unwrap_or_else(|| panic!("no column {name}"));
        format_value(&Value::from_array(array, row), DataType::from_arrow(array.data_type()).unwrap())
    };
    (0..batch.num_rows())
        .map(|row| columns.split(", ").map(|name| cell(name, row)).collect::<Vec<_>>().join("|"))
        .collect()
}
