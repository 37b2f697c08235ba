//! A connection to a MySQL or MariaDB server, and what it says of itself and its tables.

use std::time::Duration;

use mysql_async::prelude::{FromRow, Queryable};
use mysql_async::{BinlogStream, BinlogStreamRequest, Conn, GnoInterval, OptsBuilder, Params, Row, Sid, SslOpts};
use mysql_common::packets::Tag;
use staffa_catalog::jobs::{Channel, JobDefinition, SourceColumn, SourceTable};
use staffa_catalog::nodes::split_port;
use staffa_common::{Error, ErrorKind, Result};
use staffa_ingest::Settings;
use staffa_parser::quote_name;
use tokio::time::timeout;

use super::position::Position;
use super::statements::has_cascade;
use super::targets::takes;

const PROPERTIES: &str = "host port user password ssl_mode ssl_ca_pem shard_name ignore_cascades";
const CONNECT_PATIENCE: Duration = Duration::from_secs(5);
/// For any answer, and for each row of a copy.
pub(super) const PATIENCE: Duration = Duration::from_secs(60);
/// The server's writers queue behind a lock that waits, so it does not wait long.
const SESSION: &str = "SET NAMES utf8mb4, sql_mode = '', time_zone = '+00:00', lock_wait_timeout = 2, net_write_timeout = 3600, \
    wait_timeout = 86400, sql_select_limit = 18446744073709551615";
const BINLOG_ERROR: u16 = 1236;

pub(super) struct Server {
    pub connection: Conn,
    pub is_mariadb: bool,
    options: OptsBuilder,
    address: String,
}

/// Whether the job tries again depends on the error's kind.
pub(super) fn source_error(error: mysql_async::Error) -> Error {
    let (kind, message) = match error {
        mysql_async::Error::Server(error) if error.code == BINLOG_ERROR => {
            let is_gone = ["purged", "Could not find first log"].iter().any(|words| error.message.contains(words));
            match is_gone {
                true => (
                    ErrorKind::Invalid,
                    format!(
                        "the binlog that the job needs was purged; copy its tables again with COPY ALL ({})",
                        error.message
                    ),
                ),
                false => (ErrorKind::Unavailable, error.message),
            }
        }
        mysql_async::Error::Server(error) => (ErrorKind::Unavailable, error.message),
        other => (ErrorKind::Unavailable, other.to_string()),
    };
    Error::new(kind, format!("the source: {message}"))
}

pub(super) async fn in_time<T>(limit: Duration, call: impl Future<Output = mysql_async::Result<T>>) -> Result<T> {
    let late = |_| Error::new(ErrorKind::Timeout, format!("the source was silent for {} s", limit.as_secs()));
    timeout(limit, call).await.map_err(late)?.map_err(source_error)
}

fn tls(settings: Settings) -> Result<Option<SslOpts>> {
    let authority = settings.text(&["ssl_ca_pem"])?;
    let roots = authority.map(|pem| pem.as_bytes().to_vec().into()).into_iter().collect();
    let verified = SslOpts::default().with_root_certs(roots).with_disable_built_in_roots(authority.is_some());
    let mode =
        settings.text(&["ssl_mode"])?.unwrap_or(if authority.is_some() { "verify_identity" } else { "disabled" });
    Ok(match mode.to_lowercase().as_str() {
        "disabled" => None,
        "required" => Some(verified.with_danger_accept_invalid_certs(true)),
        "verify_identity" => Some(verified),
        _ => return Err(settings.unfit("ssl_mode", mode, "disabled, required or verify_identity")),
    })
}

impl Server {
    /// The first of the hosts that answers, logs what the job follows, and has every transaction before `reached`.
    pub async fn find(definition: &JobDefinition, reached: Option<&Position>) -> Result<Self> {
        let (source, channels) = (&definition.source, definition.channels.as_slice());
        Settings::check_known(source, &[PROPERTIES])?;
        let settings = Settings::Properties(source);
        let (usual_port, mut faults) = (settings.number(&["port"], 1, u16::MAX)?.unwrap_or(3306), Vec::new());
        // By default the driver moves to a socket file that the server names.
        let options =
            OptsBuilder::default().prefer_socket(false).max_allowed_packet(Some(1 << 30)).ssl_opts(tls(settings)?);
        let options =
            options.user(Some(settings.required("user")?)).pass(settings.text(&["password"])?).init(vec![SESSION]);
        for (host, port) in settings.required("host")?.split(',').map(|address| split_port(address.trim())) {
            let port = port.unwrap_or(usual_port);
            let options = options.clone().ip_or_hostname(host.trim_matches(['[', ']'])).tcp_port(port);
            let address = format!("{host}:{port}");
            let checked = async { Self::open(options, address.clone()).await?.checked(channels, reached).await };
            match checked.await {
                Ok(server) => return Ok(server),
                Err(error) => faults.push(error.at(address)),
            }
        }
        // One that may come back is worth waiting for.
        let kind = faults.iter().find(|fault| fault.is_replica_fault()).unwrap_or(&faults[0]).kind;
        Err(Error::new(kind, Vec::from_iter(faults.into_iter().map(|fault| fault.message)).join("; ")))
    }

    async fn open(options: OptsBuilder, address: String) -> Result<Self> {
        let connection = in_time(CONNECT_PATIENCE, Conn::new(options.clone())).await?;
        let mut server = Self { connection, is_mariadb: false, options, address };
        server.is_mariadb = server.variable("version").await?.contains("MariaDB");
        Ok(server)
    }

    /// Another connection to the same server.
    pub async fn again(&self) -> Result<Self> {
        Self::open(self.options.clone(), self.address.clone()).await
    }

    pub async fn run(&mut self, statement: &str) -> Result<()> {
        in_time(PATIENCE, self.connection.query_drop(statement)).await
    }

    async fn rows<T: FromRow + Send + 'static>(
        &mut self,
        query: &str,
        values: impl Into<Params> + Send,
    ) -> Result<Vec<T>> {
        in_time(PATIENCE, self.connection.exec(query, values)).await
    }

    /// Empty if the server has no such variable.
    async fn variable(&mut self, name: &str) -> Result<String> {
        self.shown("VARIABLES", name).await
    }

    async fn shown(&mut self, list: &str, name: &str) -> Result<String> {
        let query = format!("SHOW GLOBAL {list} LIKE '{name}'");
        let row: Option<(String, String)> = in_time(PATIENCE, self.connection.query_first(query)).await?;
        Ok(row.map(|(_, value)| value).unwrap_or_default())
    }

    async fn checked(mut self, channels: &[Channel], reached: Option<&Position>) -> Result<Self> {
        let needs = [
            ("log_bin", "ON"),
            ("binlog_format", "ROW"),
            ("binlog_row_image", "FULL"),
            ("log_bin_compress", "OFF"),
            ("binlog_row_value_options", ""),
        ];
        for (name, wanted) in needs {
            let value = self.variable(name).await?;
            if !value.is_empty() && value != wanted {
                return Err(Error::invalid(format!(
                    "a sync needs {name} = '{wanted}' on the source, which has '{value}'"
                )));
            }
        }
        for name in ["log_replica_updates", "log_slave_updates"] {
            if self.variable(name).await? == "OFF" && self.is_replica().await? {
                return Err(Error::invalid(format!("a sync needs {name} = 'ON' on a source that is a replica")));
            }
        }
        self.check_filters(channels).await?;
        let now = match reached {
            // A server that no longer gives GTIDs still knows those that it has.
            Some(Position::MySql(_)) if !self.is_mariadb => self.executed().await?,
            _ => self.position(matches!(reached, Some(Position::File { .. }))).await?,
        };
        match reached.filter(|reached| !now.covers(reached)) {
            Some(reached @ Position::File { .. }) => Err(Error::invalid(format!(
                "the job is at {}, which is not in this server's binlog. Only GTIDs carry over to another server, so use COPY ALL",
                reached.spelled()
            ))),
            Some(reached) => Err(Error::new(
                ErrorKind::Unavailable,
                format!("it lacks some of the transactions {}, which the job has loaded", reached.spelled()),
            )),
            None => Ok(self),
        }
    }

    async fn is_replica(&mut self) -> Result<bool> {
        // MariaDB asks another privilege for SHOW SLAVE STATUS.
        if self.is_mariadb {
            let running = self.shown("STATUS", "Slaves_running").await?;
            return Ok(!running.is_empty() && running != "0");
        }
        let query =
            if self.connection.server_version() >= (8, 0, 22) { "SHOW REPLICA STATUS" } else { "SHOW SLAVE STATUS" };
        let row: Option<Row> = in_time(PATIENCE, self.connection.query_first(query)).await?;
        Ok(row.is_some())
    }

    async fn check_filters(&mut self, channels: &[Channel]) -> Result<()> {
        let (_, _, only, ignored) = self.binlog_status().await?;
        // A server with both lists heeds only the first.
        let (setting, list, logs_listed) =
            if only.is_empty() { ("binlog_ignore_db", ignored, false) } else { ("binlog_do_db", only, true) };
        if list.is_empty() {
            return Ok(());
        }
        for name in self.table_names().await? {
            let is_logged = list.split(',').any(|listed| listed == name.0) == logs_listed;
            if !is_logged && channels.iter().any(|channel| takes(channel, &name)) {
                return Err(Error::invalid(format!("{setting} on the source keeps {} out of its binlog", name.0)));
            }
        }
        Ok(())
    }

    /// The last file, its length, `binlog_do_db` and `binlog_ignore_db`.
    async fn binlog_status(&mut self) -> Result<(String, u64, String, String)> {
        let is_renamed = !self.is_mariadb && self.connection.server_version() >= (8, 2, 0);
        let query = if is_renamed { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" };
        let row: Option<Row> = in_time(PATIENCE, self.connection.query_first(query)).await?;
        let status = row.and_then(|row| {
            let list = |place: usize| row.get::<Option<String>, usize>(place).flatten().unwrap_or_default();
            Some((row.get::<String, usize>(0)?, row.get::<u64, usize>(1)?, list(2), list(3)))
        });
        status.ok_or_else(|| Error::invalid("the source has no binlog"))
    }

    async fn executed(&mut self) -> Result<Position> {
        let sets: Vec<String> = self.rows("SELECT @@GLOBAL.gtid_executed", ()).await?;
        Position::of_mysql(&sets.concat())
    }

    /// Where the binlog ends. It is told by GTIDs if the server has them, unless `in_file`.
    pub async fn position(&mut self, in_file: bool) -> Result<Position> {
        if self.is_mariadb {
            return Position::of_mariadb(&self.variable("gtid_binlog_pos").await?);
        } else if !in_file && self.variable("gtid_mode").await? == "ON" {
            return self.executed().await;
        }
        let (name, offset, ..) = self.binlog_status().await?;
        Ok(Position::File { server: self.variable("server_uuid").await?, name, offset })
    }

    /// Each table's database and name.
    pub async fn table_names(&mut self) -> Result<Vec<(String, String)>> {
        let query = "SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES WHERE TABLE_TYPE NOT IN ('VIEW', 'SEQUENCE', 'TEMPORARY') \
            AND TABLE_SCHEMA NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema') ORDER BY 1, 2";
        self.rows(query, ()).await
    }

    /// As the table is now. Refuses one whose changes the binlog does not fully tell.
    pub async fn describe(&mut self, database: &str, name: &str, ignores_cascades: bool) -> Result<SourceTable> {
        const OWN: &str = "WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ?";
        let refused = |what: String| Err(Error::unsupported(format!("syncing {database}.{name}, which {what},")));
        let kinds = format!(
            "SELECT TABLE_TYPE, ENGINE FROM information_schema.TABLES {OWN} AND (TABLE_TYPE <> 'BASE TABLE' OR ENGINE <> 'InnoDB')"
        );
        if let Some((kind, engine)) = self.rows::<(String, String)>(&kinds, (database, name)).await?.pop() {
            return refused(format!("is a {kind} in {engine} and no plain InnoDB table"));
        }
        // MariaDB's information_schema hides foreign keys from a user who may only read.
        let query = format!("SHOW CREATE TABLE {}.{}", quote_name(database), quote_name(name));
        let definition: Option<(String, Vec<u8>)> = in_time(PATIENCE, self.connection.query_first(query)).await?;
        if !ignores_cascades && definition.is_some_and(|(_, text)| has_cascade(&String::from_utf8_lossy(&text))) {
            return refused("a foreign key changes without a word in the binlog (see ignore_cascades)".to_owned());
        }
        let columns = format!(
            "SELECT COLUMN_NAME, COLUMN_TYPE, CHARACTER_SET_NAME FROM information_schema.COLUMNS {OWN} ORDER BY ORDINAL_POSITION"
        );
        let columns = self.rows(&columns, (database, name)).await?.into_iter();
        let columns = columns.map(|(name, column_type, charset)| SourceColumn { name, column_type, charset }).collect();
        let key = format!(
            "SELECT COLUMN_NAME FROM information_schema.STATISTICS {OWN} AND INDEX_NAME = 'PRIMARY' ORDER BY SEQ_IN_INDEX"
        );
        let key = self.rows(&key, (database, name)).await?;
        Ok(SourceTable { database: database.to_owned(), name: name.to_owned(), columns, key, ..SourceTable::default() })
    }

    /// The server sends a heartbeat for each second in which it has nothing else.
    pub async fn binlog(mut self, from: &Position) -> Result<BinlogStream> {
        self.run("SET @master_heartbeat_period = 1000000000, @source_heartbeat_period = 1000000000").await?;
        // A server cuts off a replica when another comes with its id.
        let request = BinlogStreamRequest::new(rand::random_range(1 << 30..1 << 31));
        let request = match from {
            Position::File { name, offset, .. } => request.with_filename(name.as_bytes()).with_pos(*offset),
            Position::MySql(origins) => {
                let mut sids = Vec::new();
                for ((server, tag), ranges) in origins {
                    let intervals = ranges.iter().map(|(first, last)| GnoInterval::new(*first, last + 1)).collect();
                    let tag = tag.clone().map(Tag::new).transpose().map_err(Error::invalid)?;
                    sids.push(
                        tag.into_iter().fold(Sid::new(server.into_bytes()).with_intervals(intervals), Sid::with_tag),
                    );
                }
                request.with_gtid().with_gtid_set(sids)
            }
            Position::MariaDb(_) => {
                self.run(&format!("SET @mariadb_slave_capability = 4, @slave_connect_state = '{}'", from.spelled()))
                    .await?;
                request
            }
        };
        in_time(PATIENCE, self.connection.get_binlog_stream(request)).await
    }
}
