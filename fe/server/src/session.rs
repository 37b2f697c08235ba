//! A client's session: its state, and the dispatch of each statement.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{Int64Array, RecordBatch, StringViewArray};
use async_trait::async_trait;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};
use staffa_catalog::Snapshot;
use staffa_common::password::PasswordHash;
use staffa_common::session::{Outcome, Parameter, Prepared, ResultColumn, Session, SessionFactory};
use staffa_common::{DataType, Error, ErrorKind, Result, Value};
use staffa_parser::sqlparser::ast::Expr;
use staffa_parser::{
    Assignment, DEFAULT_CATALOG, DdlStatement, ParseOptions, Parsed, Show, Statement, Target, parse_first,
};
use staffa_schema::{INFORMATION_SCHEMA, Process, ShowPlan, Survey, Variables, create_view, run_ddl, show};
use staffa_sql::{Attempt, Instance, QueryContext};

use crate::admission::{Work, admit};
use crate::frontend::{Frontend, needs_no_majority};
use crate::processes::{Batches, Connection, Running};
use crate::repeated_inserts::RepeatedInserts;
use crate::transaction::OpenTransaction;
use crate::writes::Write;
use crate::{local_file, system, views};

/// Longer text is parsed without holding up the other connections of its thread.
const INLINE_PARSE_BYTES: usize = 64 << 10;

pub struct Sessions(pub Arc<Frontend>);

#[async_trait]
impl SessionFactory for Sessions {
    async fn password_of(&self, user: &str) -> Result<Option<PasswordHash>> {
        Ok(self.0.snapshot_for_login().await?.users.get(user).cloned())
    }

    fn next_connection_id(&self) -> u32 {
        self.0.processes.next_id()
    }

    fn open(&self, connection_id: u32, user: &str, peer: SocketAddr) -> Box<dyn Session> {
        // The check of the password has just brought it up to date, unless that login is doubtful.
        let state = self.0.catalog.current();
        let processes = self.0.processes.clone();
        Box::new(SqlSession {
            list_processes: Arc::new(move || processes.list()),
            doubtful_password: state.users.get(user).filter(|_| self.0.is_login_doubtful.load(Relaxed)).cloned(),
            connection: self.0.processes.open(connection_id, user, peer),
            database: None,
            variables: Arc::new(Variables::new(&state)),
            user_variables: Arc::default(),
            transaction: None,
            inserts: RepeatedInserts::default(),
            has_committed_early: Arc::default(),
            frontend: self.0.clone(),
        })
    }
}

struct SqlSession {
    frontend: Arc<Frontend>,
    connection: Arc<Connection>,
    list_processes: Arc<dyn Fn() -> Vec<Process> + Send + Sync>,
    database: Option<String>,
    variables: Arc<Variables>,
    user_variables: Arc<HashMap<String, Parameter>>,
    /// Between `BEGIN` and its end. It is an error once a write has failed.
    transaction: Option<Result<Box<OpenTransaction>>>,
    inserts: RepeatedInserts,
    /// Whether a write has committed under `autocommit = 0`, which the client may think that it can still roll back.
    has_committed_early: Arc<AtomicBool>,
    /// The password that it logged in with while no majority answered, until one confirms it.
    doubtful_password: Option<PasswordHash>,
}

#[derive(Clone)]
struct ParsedStatement {
    statement: Statement,
    text: String,
    /// What `||` meant when it was parsed.
    pipes_as_concat: bool,
    settings: Vec<(String, Expr)>,
}

impl Drop for SqlSession {
    fn drop(&mut self) {
        self.frontend.processes.close(&self.connection);
    }
}

#[async_trait]
impl Session for SqlSession {
    async fn execute<'a>(&mut self, sql: &'a str, allow_more: bool) -> Result<(Outcome, Option<&'a str>)> {
        let (mut running, mut context) = self.begin(sql, Vec::new()).await?;
        if let Some(outcome) = self.insert_again(sql, &mut context, &mut running).await? {
            return Ok((outcome, None));
        }
        if let Some(instance) = self.frontend.engine.cached(sql, &context) {
            return Ok((self.rows(instance, context, running).await?, None));
        }
        let Parsed { statement, rest, settings, .. } = self.parse(sql, allow_more)?;
        let cache_key = rest.is_none().then_some(sql);
        // Boxed, so that a cached query does not pay for the size of every other statement.
        Ok((self.run(statement, settings, cache_key, context, running).boxed().await?, rest))
    }

    async fn prepare(&mut self, sql: &str) -> Result<Prepared> {
        let Parsed { statement, parameter_count, settings, .. } = self.parse(sql, false)?;
        let unknown = Parameter { data_type: DataType::Null, value: Value::Null };
        let (running, mut context) = self.begin(sql, vec![unknown; parameter_count.into()]).await?;
        context.is_preparing = true;
        let columns = match &statement {
            Statement::Query(query) => {
                running.guard(self.frontend.engine.plan((**query).clone(), &context)).await?.columns.to_vec()
            }
            Statement::Replay { .. } => return Err(Error::unsupported("preparing REPLAY")),
            Statement::Explain { .. } => columns_of(&explanation(Vec::new())?),
            Statement::Show(subject) => columns_of(&show(subject.clone(), &context.system(), &Survey::default())?.rows),
            _ => Vec::new(),
        };
        Ok(Prepared {
            parameter_count,
            columns,
            statement: Box::new(ParsedStatement {
                statement,
                text: sql.to_owned(),
                pipes_as_concat: self.variables.pipes_as_concat(),
                settings,
            }),
        })
    }

    async fn execute_prepared(&mut self, prepared: &Prepared, parameters: Vec<Parameter>) -> Result<Outcome> {
        let ParsedStatement { statement, text, pipes_as_concat, settings } =
            prepared.statement.downcast_ref().ok_or_else(|| Error::internal("the statement was prepared elsewhere"))?;
        let (mut running, mut context) = self.begin(text, parameters).await?;
        if let Some(outcome) = self.insert_again(text, &mut context, &mut running).await? {
            return Ok(outcome);
        }
        let cache_key = Some(&text[..]).filter(|_| *pipes_as_concat == self.variables.pipes_as_concat());
        match cache_key.and_then(|text| self.frontend.engine.cached(text, &context)) {
            Some(instance) => self.rows(instance, context, running).await,
            None => self.run(statement.clone(), settings.clone(), cache_key, context, running).boxed().await,
        }
    }

    async fn use_database(&mut self, name: &str) -> Result<()> {
        let name = name.strip_prefix(DEFAULT_CATALOG).and_then(|rest| rest.strip_prefix('.')).unwrap_or(name);
        self.database = match name {
            "" => None,
            _ if name.eq_ignore_ascii_case(INFORMATION_SCHEMA) => Some(INFORMATION_SCHEMA.to_owned()),
            _ => self.frontend.catalog.snapshot().await?.database(name).map(|_| Some(name.to_owned()))?,
        };
        self.connection.set_database(self.database.clone());
        Ok(())
    }

    async fn reset(&mut self) {
        let state = self.frontend.snapshot_unless(|| true).await.ok().flatten();
        self.variables = Arc::new(Variables::new(&state.unwrap_or_else(|| self.frontend.catalog.current())));
        (self.user_variables, self.transaction) = (Arc::default(), None);
        self.has_committed_early.store(false, Relaxed);
    }

    fn autocommit(&self) -> bool {
        self.variables.autocommit()
    }

    fn is_in_transaction(&self) -> bool {
        self.transaction.is_some() || self.has_committed_early.load(Relaxed)
    }

    fn killed(&self) -> BoxFuture<'static, ()> {
        Box::pin(self.connection.killed.clone().cancelled_owned())
    }
}

impl SqlSession {
    fn parse<'a>(&self, sql: &'a str, allow_more: bool) -> Result<Parsed<'a>> {
        let parse = || parse_first(sql, ParseOptions { pipes_as_concat: self.variables.pipes_as_concat() });
        let parsed = if sql.len() > INLINE_PARSE_BYTES { tokio::task::block_in_place(parse) } else { parse() }?;
        if parsed.rest.is_some() && !allow_more {
            return Err(Error::new(ErrorKind::Syntax, "syntax error: only one statement may be sent at a time here"));
        }
        Ok(parsed)
    }

    async fn snapshot(&mut self, sql: &str) -> Result<Snapshot> {
        let (frontend, options) = (&self.frontend, ParseOptions { pipes_as_concat: self.variables.pipes_as_concat() });
        let can_do_without = || parse_first(sql, options).is_ok_and(|parsed| needs_no_majority(&parsed));
        let snapshot = match frontend.catalog.snapshot_at_once()? {
            None => frontend.snapshot_unless(can_do_without).boxed().await?,
            known => known,
        };
        let Some(snapshot) = snapshot else {
            return Ok(frontend.catalog.current());
        };
        if let Some(password) = &self.doubtful_password {
            if snapshot.users.get(&*self.connection.user) != Some(password) {
                return Err(Error::new(
                    ErrorKind::AccessDenied,
                    "Access denied: the password has changed; log in again",
                ));
            }
            self.doubtful_password = None;
        }
        Ok(snapshot)
    }

    async fn begin(&mut self, sql: &str, parameters: Vec<Parameter>) -> Result<(Running, QueryContext)> {
        let running = self.connection.begin(sql, self.variables.query_timeout());
        let snapshot = self.snapshot(sql).await?;
        let context = QueryContext {
            snapshot,
            database: self.database.clone(),
            variables: self.variables.clone(),
            user_variables: self.user_variables.clone(),
            parameters,
            user: self.connection.user.clone(),
            connection_id: self.connection.id,
            now_micros: self.frontend.catalog.now_micros(),
            processes: self.list_processes.clone(),
            engine: self.frontend.engine.clone(),
            allowance: None,
            cancellation: running.cancellation.clone(),
            listing: None,
            is_preparing: false,
        };
        Ok((running, context))
    }

    async fn insert_again(
        &self,
        text: &str,
        context: &mut QueryContext,
        running: &mut Running,
    ) -> Result<Option<Outcome>> {
        if !self.inserts.may_hold(text) || self.transaction.is_some() || context.variables.read_only() {
            return Ok(None);
        }
        // Boxed, so that a query does not pay for its size.
        let outcome = self.inserts.run(text, &self.frontend, context, running).boxed().await?;
        Ok(outcome.inspect(|_| self.commit_noter()()))
    }

    async fn rows(&self, instance: Instance, mut context: QueryContext, mut running: Running) -> Result<Outcome> {
        let (engine, template) = (&self.frontend.engine, &instance.template);
        if let Some(Ok(transaction)) = &self.transaction {
            transaction.check_unwritten(&template.tables)?;
        }
        admit(&self.frontend, Work::Read(&template.tables), &mut context, &mut running).await?;
        let limit = context.variables.sql_select_limit().filter(|_| !template.has_limit);
        let limit = limit.map_or(usize::MAX, |rows| rows as usize);
        let small = match engine.run_at_once(&instance, &context) {
            Attempt::Done(rows) => Some(rows),
            Attempt::NeedsCall => running.guard(engine.run_in_one_call(&instance, &context).map(Ok)).boxed().await?,
            Attempt::NotSmall => None,
        };
        if let Some(rows) = small {
            let rows = if rows.num_rows() > limit { rows.slice(0, limit) } else { rows };
            return Ok(Outcome::Rows {
                columns: template.columns.clone(),
                batches: futures::stream::iter([Ok(rows)]).boxed(),
            });
        }
        // Boxed, so that a small query does not pay for its size.
        self.rows_from_pipelines(instance, limit, context, running).boxed().await
    }

    async fn rows_from_pipelines(
        &self,
        instance: Instance,
        limit: usize,
        context: QueryContext,
        running: Running,
    ) -> Result<Outcome> {
        let engine = &self.frontend.engine;
        let planned = running.guard(engine.placed(instance, &context)).await?;
        let columns = planned.columns.clone();
        let next = |(mut batches, wanted): (Batches, usize)| async move {
            let batch = if wanted == 0 { None } else { batches.try_next().await? };
            Ok(batch.map(|batch| {
                let rows = batch.num_rows().min(wanted);
                (batch.slice(0, rows), (batches, wanted - rows))
            }))
        };
        let batches = futures::stream::try_unfold((engine.run(planned, &context), limit), next).boxed();
        Ok(Outcome::Rows { columns, batches: running.stream(batches) })
    }

    async fn run(
        &mut self,
        statement: Statement,
        settings: Vec<(String, Expr)>,
        cache_key: Option<&str>,
        mut context: QueryContext,
        mut running: Running,
    ) -> Result<Outcome> {
        let (frontend, cache_key) = (self.frontend.clone(), cache_key.filter(|_| settings.is_empty()));
        for (name, value) in settings {
            let value = running.guard(frontend.engine.evaluate(vec![value], &context)).await?.pop();
            Arc::make_mut(&mut context.variables).set(&name, value, &context.snapshot)?;
            running.timeout = context.variables.query_timeout();
        }
        if let Some(work) = Work::of_write(&statement, self.database.as_deref()) {
            admit(&frontend, work, &mut context, &mut running).await?;
        }
        let database = context.database.as_deref();
        match statement {
            Statement::Query(query) => {
                let instance = running.guard(frontend.engine.instance(*query, cache_key, &context)).await?;
                return self.rows(instance, context, running).await;
            }
            Statement::Explain { analyze, statement } => {
                let query = match *statement {
                    Statement::Query(query) => *query,
                    _ if analyze => return Err(Error::unsupported("EXPLAIN ANALYZE of a statement that writes")),
                    write => Write::of(write, &context)?.query(&context)?,
                };
                let planned = running.guard(frontend.engine.plan(query, &context)).await?;
                if analyze {
                    admit(&frontend, Work::Read(&planned.tables), &mut context, &mut running).await?;
                }
                let explain = frontend.engine.explain(planned, analyze, &context);
                return Ok(listed(explanation(running.guard(explain).await?)?));
            }
            Statement::Show(subject) => return self.show(subject, context, running).await,
            write @ (Statement::Insert { .. } | Statement::Update { .. } | Statement::Delete { .. }) => {
                cache_key.iter().for_each(|text| self.inserts.remember(text, &write));
                return self.write(Write::of(write, &context)?, context, &running).boxed().await;
            }
            Statement::CreateTable(definition) => {
                self.check_writable(&context)?;
                return views::create_table(definition, &frontend, context, &running).await;
            }
            Statement::BuildViews(statement) => {
                self.check_writable(&context)?;
                views::build(statement, &frontend, context, &running).await?;
            }
            Statement::CreateView(definition) => {
                self.check_writable(&context)?;
                let planned = running.guard(frontend.engine.plan((*definition.query).clone(), &context)).await?;
                create_view(&frontend.catalog, definition, planned.columns.to_vec(), database).await?;
            }
            Statement::Ddl(DdlStatement::SetPassword { password, .. })
                if frontend.is_exposed && password.matches(b"") =>
            {
                return Err(Error::invalid("the password cannot be empty while the server listens beyond loopback"));
            }
            Statement::Ddl(statement) => {
                self.check_writable(&context)?;
                run_ddl(&frontend.catalog, statement, database, &context.user).await?;
            }
            Statement::Job(statement) => {
                self.check_writable(&context)?;
                frontend.streams.execute(statement, database, &context.user).boxed().await?;
            }
            Statement::LoadData { file, table, settings } => {
                self.check_writable(&context)?;
                let note_commit = self.commit_noter();
                return local_file::begin(file, &table, &settings, &frontend, context, running, note_commit)
                    .boxed()
                    .await;
            }
            Statement::Replay { table, selection } => {
                self.check_writable(&context)?;
                let replay =
                    frontend.streams.replay(&context.user, table.database_or(database)?, &table.name, selection);
                let (transaction, counts) = running.guard(replay.boxed()).await?;
                if let Some(transaction) = transaction {
                    transaction.interrupted_by(running.interruption()).commit().boxed().await?;
                }
                self.commit_noter()();
                let columns =
                    [("Loaded", counts.loaded), ("Rejected", counts.rejected), ("Unselected", counts.unselected)];
                let columns = columns.map(|(name, rows)| (name, Arc::new(Int64Array::from(vec![rows as i64])) as _));
                return Ok(listed(RecordBatch::try_from_iter(columns)?));
            }
            Statement::Compact(table) => {
                self.check_writable(&context)?;
                let table = context.snapshot.table(table.database_or(database)?, &table.name)?.id;
                // The snapshot would pin the files that the compaction replaces.
                drop(context);
                running.guard(frontend.writer.compact(table)).await?;
            }
            Statement::System { action, nodes } => {
                self.check_writable(&context)?;
                drop(context);
                if let Some(report) = system::alter(&frontend, action, &nodes).await? {
                    return Ok(listed(report));
                }
            }
            Statement::Set(assignments) => running.guard(self.set(assignments, context)).await?,
            Statement::Use(name) => self.use_database(&name).await?,
            Statement::Kill { connection, query_only } => frontend.processes.kill(connection, query_only)?,
            Statement::Begin { read_only } => {
                self.commit(&running).await?;
                self.transaction = Some(Ok(Box::new(OpenTransaction::new(read_only))));
            }
            Statement::Commit => self.commit(&running).await?,
            Statement::Rollback => self.roll_back()?,
        }
        Ok(Outcome::Done { affected_rows: 0, info: String::new() })
    }

    async fn write(&mut self, write: Write, context: QueryContext, running: &Running) -> Result<Outcome> {
        check_not_read_only(&context)?;
        let transaction = match &mut self.transaction {
            None => {
                let outcome = write.run(&self.frontend, context, running).await?;
                self.commit_noter()();
                return Ok(outcome);
            }
            Some(state) => state.as_mut().map_err(|error| error.clone())?,
        };
        if transaction.read_only {
            return Err(read_only_error());
        }
        let outcome = running.guard(transaction.write(write, &self.frontend, context)).await;
        if let Err(error) = &outcome {
            // Some of the statement's rows may be mixed with those before it.
            self.transaction =
                Some(Err(error.clone().at("the transaction was rolled back, since a write in it failed")));
        }
        outcome
    }

    /// Gives what to call once a write outside `BEGIN` has committed.
    fn commit_noter(&self) -> impl FnOnce() + Send + use<> {
        let (flag, is_early) = (self.has_committed_early.clone(), !self.variables.autocommit());
        move || flag.store(is_early, Relaxed)
    }

    fn roll_back(&mut self) -> Result<()> {
        self.transaction = None;
        if self.has_committed_early.swap(false, Relaxed) {
            return Err(Error::invalid(
                "ROLLBACK undid nothing: each write outside BEGIN commits by itself, even under autocommit = 0",
            ));
        }
        Ok(())
    }

    async fn commit(&mut self, running: &Running) -> Result<()> {
        self.has_committed_early.store(false, Relaxed);
        let Some(transaction) = self.transaction.take().transpose()? else { return Ok(()) };
        transaction.commit(&self.frontend, running).boxed().await
    }

    /// For a statement that no transaction can hold.
    fn check_writable(&self, context: &QueryContext) -> Result<()> {
        // Committing at once would make a later ROLLBACK a lie.
        if self.transaction.is_some() {
            return Err(Error::unsupported("a change to the catalog, a load or a replay between BEGIN and COMMIT"));
        }
        check_not_read_only(context)
    }

    async fn show(&self, subject: Show, mut context: QueryContext, running: Running) -> Result<Outcome> {
        let survey = system::survey(&self.frontend, &context.snapshot, &subject.subject).await;
        let ShowPlan { rows, query } = show(subject, &context.system(), &survey)?;
        let Some(query) = query else { return Ok(listed(rows)) };
        context.listing = Some(rows);
        let instance = running.guard(self.frontend.engine.instance(query, None, &context)).await?;
        self.rows(instance, context, running).await
    }

    /// Later assignments see earlier ones. If one fails, the session keeps none.
    async fn set(&mut self, assignments: Vec<Assignment>, mut context: QueryContext) -> Result<()> {
        for Assignment { target, value } in assignments {
            let value = self.frontend.engine.evaluate(value.into_iter().collect(), &context).await?.pop();
            match target {
                Target::Session(name) => Arc::make_mut(&mut context.variables).set(&name, value, &context.snapshot)?,
                Target::Global(name) => Variables::set_global(&self.frontend.catalog, &name, value).await?,
                Target::User(name) => {
                    let value = value.ok_or_else(|| Error::invalid(format!("@{name} has no default")))?;
                    Arc::make_mut(&mut context.user_variables).insert(name, value);
                }
            }
        }
        (self.variables, self.user_variables) = (context.variables, context.user_variables);
        // Turning it on is how some drivers commit.
        self.has_committed_early.fetch_and(!self.variables.autocommit(), Relaxed);
        Ok(())
    }
}

fn check_not_read_only(context: &QueryContext) -> Result<()> {
    if context.variables.read_only() { Err(read_only_error()) } else { Ok(()) }
}

fn read_only_error() -> Error {
    Error::new(ErrorKind::AccessDenied, "Cannot execute statement in a READ ONLY transaction")
}

fn explanation(lines: Vec<String>) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter([("Explain String", Arc::new(StringViewArray::from_iter_values(lines)) as _)])?)
}

fn columns_of(rows: &RecordBatch) -> Vec<ResultColumn> {
    let column = |field: &arrow::datatypes::FieldRef| ResultColumn {
        name: field.name().clone(),
        data_type: DataType::from_arrow(field.data_type()).unwrap_or(DataType::STRING),
        nullable: true,
        origin: None,
    };
    rows.schema().fields().iter().map(column).collect()
}

fn listed(rows: RecordBatch) -> Outcome {
    Outcome::Rows { columns: columns_of(&rows).into(), batches: futures::stream::iter([Ok(rows)]).boxed() }
}
