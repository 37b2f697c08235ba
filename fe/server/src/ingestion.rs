//! What loads and jobs need of the query engine. They get it as a new session would.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use staffa_catalog::{Catalog, Snapshot};
use staffa_common::session::Parameter;
use staffa_common::{DataType, Result, Value};
use staffa_ingest::{BindFor, Ingest};
use staffa_parser::TableName;
use staffa_parser::sqlparser::ast::Expr;
use staffa_schema::Variables;
use staffa_sql::{Engine, QueryContext, Target, computations};
use staffa_streams::{AddressedRows, Streams, Tables};
use staffa_txn::Writer;

use crate::writes::take_addresses;

#[derive(Clone)]
struct Queries {
    catalog: Arc<Catalog>,
    engine: Arc<Engine>,
}

pub fn streams(catalog: Arc<Catalog>, writer: Arc<Writer>, engine: Arc<Engine>, spool_dir: PathBuf) -> Arc<Streams> {
    let queries = Queries { catalog: catalog.clone(), engine };
    let ingest = Arc::new(Ingest { catalog, writer, bind_for: queries.clone().binder(), spool_dir });
    Arc::new(Streams { ingest, tables: Box::new(queries) })
}

impl Queries {
    fn context(&self, snapshot: Snapshot, user: &str, now_micros: i64) -> QueryContext {
        QueryContext {
            variables: Arc::new(Variables::new(&snapshot)),
            snapshot,
            database: None,
            user_variables: Arc::default(),
            parameters: Vec::new(),
            is_preparing: false,
            user: user.into(),
            connection_id: 0,
            now_micros,
            processes: Arc::new(Vec::new),
            engine: self.engine.clone(),
            allowance: None,
            cancellation: Default::default(),
            listing: None,
        }
    }

    fn binder(self) -> BindFor {
        Box::new(move |user, zone, now_micros| {
            let (queries, user) = (self.clone(), user.to_owned());
            Arc::new(move |fields, assignments| {
                let mut context = queries.context(queries.catalog.current(), &user, now_micros);
                let zone = Parameter { data_type: DataType::STRING, value: Value::text(zone.to_string()) };
                Arc::make_mut(&mut context.variables).set("time_zone", Some(zone), &context.snapshot)?;
                computations(fields, assignments, &context)
            })
        })
    }
}

#[async_trait]
impl Tables for Queries {
    async fn scan(
        &self,
        at: &Snapshot,
        table: TableName,
        columns: &[&str],
        selection: Option<Expr>,
    ) -> Result<AddressedRows> {
        let (stored, context) = (
            at.table(table.database_or(None)?, &table.name)?.clone(),
            self.context(at.clone(), "", self.catalog.now_micros()),
        );
        let target = Target { table, alias: None, partitions: Vec::new(), others: Vec::new(), selection, with: None };
        let planned =
            self.engine.plan(target.query(columns.iter().map(|name| target.column(name)).collect()), &context).await?;
        Ok(self
            .engine
            .run(planned, &context)
            .map_ok(move |mut batch| (take_addresses(&mut batch, &stored), batch))
            .boxed())
    }
}
