//! A server whose sessions know a few fixed statements, and record what reaches them.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use async_trait::async_trait;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use mysql_async::{Conn, OptsBuilder};
use staffa_common::password::PasswordHash;
use staffa_common::session::*;
use staffa_common::text::parse_value;
use staffa_common::time_zone::TimeZone;
use staffa_common::value::array_of;
use staffa_common::{DataType, Error, ErrorKind, Result, Value};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinHandle;

/// The result of `types`: a row of each text in turn, then a row of NULLs.
pub const SAMPLES: [(DataType, [&str; 2]); 16] = [
    (DataType::Boolean, ["0", "1"]),
    (DataType::TinyInt, ["-128", "127"]),
    (DataType::SmallInt, ["-32768", "32767"]),
    (DataType::Int, ["-2147483648", "2147483647"]),
    (DataType::BigInt, ["-9223372036854775808", "9223372036854775807"]),
    (DataType::LargeInt, ["-170141183460469231731687303715884105728", "170141183460469231731687303715884105727"]),
    (DataType::Float, ["-1.5", "0.25"]),
    (DataType::Double, ["-2.5", "0.1"]),
    (DataType::Decimal { precision: 12, scale: 2 }, ["-9999999999.99", "0.50"]),
    (DataType::Char(3), ["", "abc"]),
    (DataType::Varchar(40), ["NULL", "longer than twelve bytes é"]),
    (DataType::Varbinary(8), ["\0", "bytes"]),
    (DataType::Json, ["[]", "true"]),
    (DataType::Date, ["0000-01-01", "9999-12-31"]),
    (DataType::DateTime, ["1969-12-31 23:59:59.999999", "2030-06-01 02:00:00"]),
    (DataType::Null, ["", ""]),
];

#[derive(Default)]
pub struct State {
    last_id: AtomicU32,
    /// Calls, in order, such as "use shop".
    pub log: Mutex<Vec<String>>,
    pub parameters: Mutex<Vec<Parameter>>,
    /// The number of endless statements that have begun and are not yet dropped.
    running: watch::Sender<u32>,
    pub kill: watch::Sender<bool>,
}

pub struct Mock {
    pub address: SocketAddr,
    pub state: Arc<State>,
    pub task: JoinHandle<()>,
}

impl Mock {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, state) = (listener.local_addr().unwrap(), Arc::new(State::default()));
        let task = tokio::spawn(staffa_mysql::serve(listener, Arc::new(Factory(state.clone()))));
        Self { address, state, task }
    }

    pub fn options(&self) -> OptsBuilder {
        OptsBuilder::default()
            .ip_or_hostname("127.0.0.1")
            .tcp_port(self.address.port())
            .user(Some("root"))
            .prefer_socket(false)
            .max_allowed_packet(Some(2 * MAX_PACKET_BYTES))
            .wait_timeout(Some(60))
    }

    pub async fn driver(&self) -> Conn {
        Conn::new(self.options()).await.unwrap()
    }

    pub fn log(&self) -> Vec<String> {
        self.state.log.lock().unwrap().clone()
    }

    pub fn parameters(&self) -> Vec<Parameter> {
        self.state.parameters.lock().unwrap().clone()
    }

    pub async fn until_running(&self, count: u32) {
        let mut running = self.state.running.subscribe();
        let reached = running.wait_for(|running| *running == count);
        tokio::time::timeout(std::time::Duration::from_secs(60), reached).await.unwrap().unwrap();
    }
}

pub fn code_of<T>(result: mysql_async::Result<T>) -> u16 {
    match result.err() {
        Some(mysql_async::Error::Server(error)) => error.code,
        other => panic!("expected an error from the server, got {other:?}"),
    }
}

struct Factory(Arc<State>);

#[async_trait]
impl SessionFactory for Factory {
    async fn password_of(&self, user: &str) -> Result<Option<PasswordHash>> {
        Ok(match user {
            "root" => Some(PasswordHash::of(b"")),
            "ada" => Some(PasswordHash::of(b"secret")),
            _ => None,
        })
    }

    fn next_connection_id(&self) -> u32 {
        self.0.last_id.fetch_add(1, Ordering::Relaxed) + 1
    }

    fn open(&self, connection_id: u32, user: &str, _peer: SocketAddr) -> Box<dyn Session> {
        let session = MockSession { state: self.0.clone(), autocommit: true };
        session.record(format!("open {connection_id} {user}"));
        Box::new(session)
    }
}

struct Running(Arc<State>);

impl Running {
    fn new(state: &Arc<State>) -> Self {
        state.running.send_modify(|running| *running += 1);
        Self(state.clone())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.running.send_modify(|running| *running -= 1);
    }
}

struct MockSession {
    state: Arc<State>,
    autocommit: bool,
}

impl Drop for MockSession {
    fn drop(&mut self) {
        self.record("close".into());
    }
}

fn column(name: &str, data_type: DataType) -> ResultColumn {
    ResultColumn { name: name.into(), data_type, nullable: true, origin: None }
}

fn number_column() -> ResultColumn {
    let origin = Some(ColumnOrigin { database: "shop".into(), table: "sales".into() });
    ResultColumn { nullable: false, origin, ..column("n", DataType::BigInt) }
}

fn batch_of(arrays: impl IntoIterator<Item = ArrayRef>) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter(arrays.into_iter().map(|array| ("", array)))?)
}

fn numbers(range: std::ops::Range<i64>) -> Result<RecordBatch> {
    batch_of([Arc::new(Int64Array::from_iter_values(range)) as ArrayRef])
}

fn number_stream(batches: impl futures::Stream<Item = Result<RecordBatch>> + Send + 'static) -> Outcome {
    Outcome::Rows { columns: [number_column()].into(), batches: batches.boxed() }
}

fn table(columns: Vec<(DataType, Vec<Value>)>) -> Outcome {
    // Slicing gives every array an offset, as a LIMIT does.
    let arrays = columns.iter().map(|(data_type, values)| {
        array_of(*data_type, [&Value::Null].into_iter().chain(values)).slice(1, values.len())
    });
    let batches = stream::iter([batch_of(arrays)]).boxed();
    Outcome::Rows { columns: columns.iter().map(|(kind, _)| column(&kind.to_string(), *kind)).collect(), batches }
}

fn sample_column((data_type, texts): (DataType, [&str; 2])) -> (DataType, Vec<Value>) {
    let parse = |text: &str| match data_type {
        DataType::Null => Value::Null,
        _ => parse_value(text.as_bytes(), data_type, TimeZone::UTC).unwrap(),
    };
    (data_type, vec![parse(texts[0]), parse(texts[1]), Value::Null])
}

impl MockSession {
    fn record(&self, call: String) {
        self.state.log.lock().unwrap().push(call);
    }

    async fn run(&mut self, sql: &str) -> Result<Outcome> {
        let (verb, argument) = sql.split_once(' ').unwrap_or((sql, ""));
        let count: i64 = argument.parse().unwrap_or(0);
        let counting = stream::iter((0..count).step_by(1000))
            .flat_map(move |start| stream::iter([numbers(0..0), numbers(start..count.min(start + 1000))]));
        Ok(match verb {
            "count" => number_stream(counting),
            "fail_after" => number_stream(counting.chain(stream::iter([Err(Error::new(ErrorKind::Timeout, "late"))]))),
            "panic_after" => number_stream(counting.chain(stream::once(async { panic!("in the stream") }))),
            "panic" => panic!("in the session"),
            "mistyped" => number_stream(stream::iter([batch_of([Value::Int(1).repeat(DataType::Int, 1)])])),
            "types" => table(SAMPLES.map(sample_column).into()),
            "extremes" => table(vec![(DataType::Double, [f64::MIN, 5e-324].map(Value::Float).into())]),
            "bytes" => table(vec![(DataType::Varbinary(8), vec![Value::Bytes(vec![b'x'; count as usize])])]),
            "length" => Outcome::Done { affected_rows: sql.len() as u64, info: String::new() },
            "insert" => Outcome::Done { affected_rows: count as u64, info: "{'label':'l'}".into() },
            "manual" => {
                self.autocommit = false;
                Outcome::Done { affected_rows: 0, info: String::new() }
            }
            "hang" => {
                let _running = Running::new(&self.state);
                std::future::pending().await
            }
            "stall" | "flood" => {
                let running = Running::new(&self.state);
                let rows = stream::repeat(numbers(0..1000)).take(if verb == "stall" { 1 } else { usize::MAX });
                number_stream(rows.chain(stream::pending()).inspect(move |_| _ = &running))
            }
            "unknown_table" => return Err(Error::new(ErrorKind::UnknownTable, "no table é")),
            _ => return Err(Error::new(ErrorKind::Syntax, format!("cannot run {sql}"))),
        })
    }
}

#[async_trait]
impl Session for MockSession {
    async fn execute<'a>(&mut self, sql: &'a str, allow_more: bool) -> Result<(Outcome, Option<&'a str>)> {
        match sql.split_once(';') {
            Some(_) if !allow_more => Err(Error::new(ErrorKind::Syntax, "more than one statement")),
            Some((first, rest)) => Ok((self.run(first).await?, Some(rest))),
            None => Ok((self.run(sql).await?, None)),
        }
    }

    async fn prepare(&mut self, sql: &str) -> Result<Prepared> {
        if sql.starts_with("SELECT") {
            self.record(format!("prepare {sql}"));
        }
        let columns = if sql.starts_with("insert") { vec![] } else { vec![number_column()] };
        Ok(Prepared { parameter_count: sql.matches('?').count() as u16, columns, statement: Box::new(sql.to_owned()) })
    }

    /// A statement with parameters returns them.
    async fn execute_prepared(&mut self, prepared: &Prepared, parameters: Vec<Parameter>) -> Result<Outcome> {
        if parameters.is_empty() {
            return self.run(prepared.statement.downcast_ref::<String>().unwrap()).await;
        }
        self.state.parameters.lock().unwrap().clone_from(&parameters);
        for Parameter { data_type, value } in &parameters {
            if let (Some((least, greatest)), Value::Int(value)) = (data_type.integer_range(), value) {
                assert!((least..=greatest).contains(value), "{value} is no {data_type}");
            }
        }
        Ok(table(parameters.into_iter().map(|parameter| (parameter.data_type, vec![parameter.value])).collect()))
    }

    async fn use_database(&mut self, name: &str) -> Result<()> {
        self.record(format!("use {name}"));
        match name {
            "shop" => Ok(()),
            "panic" => panic!("in a login"),
            _ => Err(Error::new(ErrorKind::UnknownDatabase, "no such database")),
        }
    }

    async fn reset(&mut self) {
        self.autocommit = true;
    }

    fn autocommit(&self) -> bool {
        self.autocommit
    }

    fn killed(&self) -> BoxFuture<'static, ()> {
        let mut kill = self.state.kill.subscribe();
        async move { _ = kill.wait_for(|killed| *killed).await }.boxed()
    }
}
