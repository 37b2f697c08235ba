//! A SQL layer whose statements are single words, for replies that real queries give only by chance.

use std::net::SocketAddr;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use futures::future::BoxFuture;
use futures::{StreamExt, stream};
use staffa_common::password::PasswordHash;
use staffa_common::session::{Outcome, Parameter, Prepared, ResultColumn, Session, SessionFactory};
use staffa_common::{DataType, Error, ErrorKind, Result, Value};

pub const MANY_ROWS: usize = 3000;

#[derive(Default)]
pub struct Script {
    is_killed: tokio::sync::watch::Sender<bool>,
}

#[async_trait]
impl SessionFactory for Script {
    async fn password_of(&self, user: &str) -> Result<Option<PasswordHash>> {
        Ok((user == "root").then(|| PasswordHash::of(crate::PASSWORD.as_bytes())))
    }

    fn next_connection_id(&self) -> u32 {
        1
    }

    fn open(&self, _: u32, _: &str, _: SocketAddr) -> Box<dyn Session> {
        Box::<Self>::default()
    }
}

fn rows(values: Vec<(DataType, Value)>, count: usize, then_fails: bool) -> Outcome {
    let column = |(data_type, _): &(DataType, Value)| ResultColumn {
        name: "c\"".into(),
        data_type: *data_type,
        nullable: true,
        origin: None,
    };
    let batch =
        RecordBatch::try_from_iter(values.iter().map(|(data_type, value)| ("c", value.repeat(*data_type, count))));
    let failure = then_fails.then(|| Err(Error::new(ErrorKind::Overflow, "too large")));
    Outcome::Rows {
        columns: values.iter().map(column).collect(),
        batches: stream::iter([Ok(batch.unwrap())].into_iter().chain(failure)).boxed(),
    }
}

#[async_trait]
impl Session for Script {
    async fn execute<'a>(&mut self, sql: &'a str, allow_more: bool) -> Result<(Outcome, Option<&'a str>)> {
        let (word, rest) =
            sql.split_once(';').filter(|_| allow_more).map_or((sql, None), |(word, rest)| (word, Some(rest)));
        let wide = vec![(DataType::STRING, Value::text("x".repeat(4000)))];
        let outcome = match word {
            "done" => Outcome::Done { affected_rows: 2, info: "fine".into() },
            "killed_in_commit" => {
                self.is_killed.send_replace(true);
                tokio::task::yield_now().await;
                Outcome::Done { affected_rows: 1, info: String::new() }
            }
            "none" => rows(wide, 0, false),
            "many" => rows(wide, MANY_ROWS, false),
            "early" => rows(wide, 10, true),
            "late" => rows(wide, MANY_ROWS, true),
            "types" => {
                let values = vec![
                    (DataType::LargeInt, Value::Int(i128::MAX)),
                    (DataType::Decimal { precision: 38, scale: 2 }, Value::Int(-10)),
                    (DataType::Double, Value::Float(f64::INFINITY)),
                    (DataType::STRING, Value::text("a\n\"é")),
                    (DataType::Varbinary(4), Value::Bytes(vec![0xff])),
                    (DataType::Date, Value::Int(0)),
                    (DataType::Null, Value::Null),
                ];
                rows(values, 1, false)
            }
            _ => return Err(Error::new(ErrorKind::Syntax, "unknown word")),
        };
        Ok((outcome, rest))
    }

    async fn prepare(&mut self, _: &str) -> Result<Prepared> {
        unreachable!("HTTP prepares nothing")
    }

    async fn execute_prepared(&mut self, _: &Prepared, _: Vec<Parameter>) -> Result<Outcome> {
        unreachable!("HTTP prepares nothing")
    }

    async fn use_database(&mut self, name: &str) -> Result<()> {
        Err(Error::new(ErrorKind::UnknownDatabase, format!("Unknown database '{name}'")))
    }

    async fn reset(&mut self) {}

    fn autocommit(&self) -> bool {
        true
    }

    fn killed(&self) -> BoxFuture<'static, ()> {
        let mut is_killed = self.is_killed.subscribe();
        Box::pin(async move { drop(is_killed.wait_for(|&is_killed| is_killed).await) })
    }
}
