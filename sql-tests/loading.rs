//! Stream Load and `staffa load`, against a real server.

use std::io::{Read, Write};
use std::net::TcpStream;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use tempfile::TempDir;

use crate::server::{Server, Shape, in_each_shape};

in_each_shape!(
    marks_quotes_and_delimiters_stay_out_of_values,
    an_absent_json_key_takes_the_default,
    a_retry_after_a_lost_reply_loads_nothing,
    a_row_with_no_partition_is_a_bad_row,
    loads_take_the_global_time_zone_unless_they_name_one,
    peoples_files_give_the_clean_files_result,
    a_rerun_loads_nothing_until_the_table_is_emptied,
    a_rerun_after_a_failure_loads_only_what_is_missing,
    a_failed_first_load_leaves_nothing_behind,
    columns_are_computed_from_fields,
    a_computed_value_that_does_not_fit_is_a_bad_row,
    names_stay_text,
    the_password_comes_from_a_file,
);

const CLEAN: &str = "id,name,born,price\n1,Ann,2024-01-02,1234.50\n2,Zoë,2023-12-25,-7.25\n";
const CLEAN_ROWS: [&str; 2] = ["1 Ann 2024-01-02 1234.50", "2 Zoë 2023-12-25 -7.25"];

/// A server with the database `test`, reached only over HTTP.
struct Site {
    server: Server,
    /// Holds the files to load.
    folder: TempDir,
}

impl Site {
    fn start(shape: Shape) -> Self {
        Self { server: Server::with_database(shape).0, folder: TempDir::new().unwrap() }
    }

    fn restart(mut self) -> Self {
        self.server.restart();
        self
    }

    fn address(&self) -> String {
        format!("127.0.0.1:{}", self.server.ports.http)
    }

    /// Runs `staffa`. Gives all that it printed, as an error if it failed.
    fn staffa(&self, arguments: &[&str]) -> Result<String, String> {
        let mut command = crate::process::staffa();
        command.args(arguments).current_dir(&self.folder).env_clear().env("STAFFA_URL", self.address());
        let output = command.output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        if output.status.success() { Ok(text) } else { Err(text) }
    }

    /// The rows below the header, with spaces between values.
    #[track_caller]
    fn sql(&self, statements: &str) -> Vec<String> {
        self.staffa(&["sql", "-e", statements]).unwrap().lines().skip(1).map(|row| row.replace('\t', " ")).collect()
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.folder.path().join(name), content).unwrap();
    }

    fn load(&self, content: impl AsRef<[u8]>, table: &str, flags: &[&str]) -> Result<String, String> {
        self.write("file", content);
        self.staffa(&[&["load", "file", "--table", table], flags].concat())
    }

    /// Sends a Stream Load to `test.t`, with one HTTP chunk for each part.
    fn send(&self, headers: &[&str], parts: &[&str]) -> TcpStream {
        let mut request = format!("PUT /api/test/t/_stream_load HTTP/1.1\r\nHost: {}\r\n", self.address());
        let login = format!("Authorization: Basic {}", BASE64_STANDARD.encode("root:"));
        for header in [&login, "Transfer-Encoding: chunked", "Connection: close"].iter().chain(headers).chain(&[""]) {
            request += &format!("{header}\r\n");
        }
        for part in parts.iter().chain(&[""]) {
            request += &format!("{:x}\r\n{part}\r\n", part.len());
        }
        let mut stream = TcpStream::connect(self.address()).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        stream
    }

    fn stream_load(&self, headers: &[&str], parts: &[&str]) -> Value {
        let mut reply = String::new();
        self.send(headers, parts).read_to_string(&mut reply).unwrap();
        serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).unwrap()
    }
}

#[track_caller]
fn assert_mentions(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{text:?} does not mention all of {parts:?}");
}

fn marks_quotes_and_delimiters_stay_out_of_values(shape: Shape) {
    let site = Site::start(shape);
    site.sql("CREATE TABLE test.t (id INT, name VARCHAR(8))");
    let loads: [(&[&str], &[&str]); 5] = [
        (&[], &["\u{feff}1,oak\n2,elm\n"]),
        (&["enclose: \"", r"row_delimiter: \r\n"], &["3,\"a,b\"\r\n4,\"c\"\r\n"]),
        (&["enclose: \"", r"row_delimiter: \n"], &["5,\"a,b\"\n6,\"c\"\n"]),
        (&["row_delimiter: <EOL>"], &["7,x<EOL>8,y"]),
        (&["row_delimiter: <EOL>"], &["9,x<E", "O", "L>10,y"]),
    ];
    for (headers, parts) in loads {
        let reply = site.stream_load(&[headers, &["column_separator: ,"]].concat(), parts);
        assert!(reply["NumberLoadedRows"] == 2 && reply["NumberFilteredRows"] == 0, "{reply}");
    }
    let expected = ["1 oak", "2 elm", "3 a,b", "4 c", "5 a,b", "6 c", "7 x", "8 y", "9 x", "10 y"];
    assert_eq!(site.sql("SELECT * FROM test.t ORDER BY id"), expected);
    assert_eq!(site.restart().sql("SELECT * FROM test.t ORDER BY id"), expected);
}

fn columns_are_computed_from_fields(shape: Shape) {
    let site = Site::start(shape);
    site.sql(
        "CREATE TABLE test.t (k INT, uv BITMAP BITMAP_UNION, devices HLL HLL_UNION, waits PERCENTILE PERCENTILE_UNION,
           cents BIGINT SUM, note STRING REPLACE)",
    );
    let in_csv = "columns: k, tmp, unused, `wait s`, uv = to_bitmap(tmp), devices=hll_hash(tmp), \
        waits = percentile_hash(`wait s`), half = tmp * 50, cents = half * 2, note = concat_ws(', ', k + 1, 'it\\'s')";
    let in_json = "columns: k, uv, devices = hll_hash(uv), uv = to_bitmap(uv), note = from_unixtime(k)";
    let loads: [(&[&str], &str); 3] = [
        (&[in_csv], "1\t7\tx\t0.5\n1\t8\tx\t1.5\n2\t\\N\tx\t\n"),
        (&["columns: k, uv = bitmap_empty(), devices = hll_hash(k + 4)"], "3\n"),
        (&[in_json, "format: json", "timezone: +02:00"], r#"{"k": 3, "uv": 7} {"uv": "9", "k": 3} {"k": 3}"#),
    ];
    for (headers, body) in loads {
        let reply = site.stream_load(headers, &[body]);
        assert_eq!(reply["Status"], "Success", "{reply}");
    }
    let rows = site.sql(
        "SELECT k, bitmap_to_string(uv), hll_cardinality(devices), percentile_approx_raw(waits, 0.5), cents, note, uv
         FROM test.t ORDER BY k",
    );
    let expected = [
        "1 7,8 2 1 1500 2, it's NULL",
        "2 NULL 0 NULL NULL 3, it's NULL",
        "3 7,9 2 NULL NULL 1970-01-01 02:00:03 NULL",
    ];
    assert_eq!(rows, expected);

    site.sql("DROP TABLE test.t; CREATE TABLE test.t (a STRING, b STRING, n BIGINT, m INT)");
    let doublings: String = (1..=40).map(|step| format!(", t{step} = t{0} + t{0}", step - 1)).collect();
    let once = format!("columns: x, y, a = uuid(), b = a, t0 = cast(x AS BIGINT){doublings}, n = t40, m = y");
    assert_eq!(site.stream_load(&[&once], &["1\t\n"])["Message"], "OK");
    assert_eq!(site.sql("SELECT a = b, n, m FROM test.t"), ["1 1099511627776 NULL"]);
}

fn a_computed_value_that_does_not_fit_is_a_bad_row(shape: Shape) {
    let site = Site::start(shape);
    site.sql("CREATE TABLE test.t (k TINYINT, uv BITMAP)");
    let deep = format!("columns: a, b, k = {}a{}", "abs(".repeat(100), ")".repeat(100));
    let failures = [
        ("columns: k, b, uv = to_bitmap(b)", "line 2, column `uv`: value '-5' is not a valid whole number from 0 to"),
        ("columns: a, b, k = a * 100", "line 2, column `k`: value '200' is out of range for TINYINT"),
        ("columns: a, b, k = concat(a, 'x')", "line 1, column `k`: value '1x' is not a valid TINYINT"),
        ("columns: k, b, uv = to_bitmap(k * 9223372036854775807)", "line 2, column `uv`: multiply: overflow"),
        ("columns: k, uv", "column `uv`: a BITMAP cannot be read from a field; write uv = to_bitmap(field)"),
        ("columns: k, b, uv = b", "column `uv`: converting VARCHAR"),
        ("columns: k, b, uv = to_bitmap(c)", "column `uv`: Unknown column 'c'"),
        ("columns: k, b, uv = bitmap_agg(b)", "cannot hold an aggregate"),
        ("columns: a, b, k = (SELECT 1)", "a subquery in a load's columns is not supported"),
        ("columns: a, b, k = a FROM t", "syntax error"),
        ("columns: a, b, k = a; SELECT 1", "syntax error"),
        ("columns: a, b, k = 1, k = 2", "column `k` is named twice"),
        ("columns: k, b, __op = 'delete'", "no key to delete by"),
        ("columns: k, b, uvv = to_bitmap(b)", "Unknown column 'uvv' in the load's columns"),
        ("columns: k, b, uv = to_bitmap(trim(b))", "line 2, column `uv`: value '-5' is not a valid whole number"),
        ("columns: a, k, uv = to_bitmap(k)", "line 2, column `uv`: value '-5' is not a valid whole number"),
        ("columns: a, b, k = year(concat('x', b))", "line 1, column `k`: value 'x5'"),
        ("columns: a, b, k = sleep(3)", "sleep in a load's columns is not supported"),
        (&deep, "may nest 64 deep"),
    ];
    let body = ["1\t5\n2\t-5\n"];
    for (header, message) in failures {
        assert_mentions(site.stream_load(&[header], &body)["Message"].as_str().unwrap(), &[message]);
    }
    assert_eq!(site.stream_load(&[failures[0].0, "strict_mode: false"], &body)["NumberNulledRows"], 1);
    assert_eq!(site.stream_load(&[failures[0].0, "max_filter_ratio: 0.5"], &body)["NumberFilteredRows"], 1);
    let guarded = "columns: k, b, uv = if(b = '-5', to_bitmap(0), to_bitmap(b))";
    assert_eq!(site.stream_load(&[guarded], &body)["NumberLoadedRows"], 2);
    let totals = "SELECT k, count(*), bitmap_to_string(bitmap_union(uv)) FROM test.t GROUP BY k ORDER BY k";
    assert_eq!(site.sql(totals), ["1 3 5", "2 2 0"]);
}

fn an_absent_json_key_takes_the_default(shape: Shape) {
    let site = Site::start(shape);
    site.sql("CREATE TABLE test.t (id INT, tier INT DEFAULT '3')");
    site.stream_load(
        &["format: json", "strip_outer_array: true"],
        &[r#"[{"id":1},{"id":2,"tier":null},{"tier":8,"id":3}]"#],
    );
    assert_eq!(site.sql("SELECT * FROM test.t ORDER BY id"), ["1 3", "2 NULL", "3 8"]);
}

fn a_retry_after_a_lost_reply_loads_nothing(shape: Shape) {
    let mut site = Site::start(shape);
    site.sql("CREATE TABLE test.t (id INT, name VARCHAR(8))");
    assert_eq!(site.stream_load(&["label: b7"], &["1\tx\nbad\ty\n"])["Status"], "Fail");
    let unread = site.send(&["label: b7"], &["1\tx\n"]);
    unread.peek(&mut [0]).unwrap();
    drop(unread);
    for _ in 0..2 {
        let reply = site.stream_load(&["label: b7"], &["1\tx\n"]);
        assert!(reply["Status"] == "Label Already Exists" && reply["ExistingJobStatus"] == "FINISHED", "{reply}");
        assert_eq!(site.sql("SELECT * FROM test.t"), ["1 x"]);
        site = site.restart();
    }
}

fn a_row_with_no_partition_is_a_bad_row(shape: Shape) {
    let site = Site::start(shape);
    site.sql("CREATE TABLE test.t (id INT, n INT) PARTITION BY RANGE(id) (PARTITION low VALUES LESS THAN ('10'))");
    let rows = ["1\t1\n\n50\t2\n2\tx\n3\t3\n"];
    assert_mentions(site.stream_load(&[], &rows)["Message"].as_str().unwrap(), &["line 3", "50"]);
    assert_eq!(site.stream_load(&["max_filter_ratio: 0.5"], &rows)["NumberFilteredRows"], 2);
    assert_eq!(site.sql("SELECT * FROM test.t ORDER BY id"), ["1 1", "3 3"]);
}

fn loads_take_the_global_time_zone_unless_they_name_one(shape: Shape) {
    let site = Site::start(shape);
    site.sql("CREATE TABLE test.t (seen DATETIME); SET GLOBAL time_zone = '+02:00'");
    site.stream_load(&[], &["2030-01-01T00:00:00Z"]);
    site.stream_load(&["timezone: Asia/Tokyo"], &["2030-01-01T00:00:00Z"]);
    assert_eq!(site.sql("SELECT * FROM test.t ORDER BY 1"), ["2030-01-01 02:00:00", "2030-01-01 09:00:00"]);
}

fn peoples_files_give_the_clean_files_result(shape: Shape) {
    let site = Site::start(shape);
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(CLEAN.as_bytes()).unwrap();
    let files = [
        CLEAN.into(),
        gzip.finish().unwrap(),
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")).into(),
        format!("\u{feff}{}", CLEAN.replace(',', "\t")).encode_utf16().flat_map(u16::to_le_bytes).collect(),
        "People\n\nID;Name;BORN;Price\n1;Ann;02.01.2024;1.234,50\n\n;;;\n2;Zoë;25.12.2023;-7,25\n".into(),
        r#"[{"id":1,"name":"Ann","born":"2 Jan 2024","price":1234.50},{"id":2,"name":"Zoë","born":"2023-12-25","price":-7.25}]"#.into(),
        include_bytes!("../client/tests/people.parquet").to_vec(),
    ];
    site.sql("CREATE TABLE test.known (price DECIMAL(9,2), born DATE, name VARCHAR(4), id TINYINT)");
    for (index, file) in files.iter().enumerate() {
        for table in [&format!("new{index}.people"), "test.known"] {
            assert_mentions(&site.load(file, table, &[]).unwrap(), &["Loaded 2 rows"]);
            let rows =
                site.sql(&format!("SELECT id, name, born, price FROM {table} ORDER BY id; TRUNCATE TABLE {table}"));
            assert_eq!(rows, CLEAN_ROWS, "file {index} in {table}");
        }
    }
}

fn a_rerun_loads_nothing_until_the_table_is_emptied(shape: Shape) {
    let site = Site::start(shape);
    let count_after = |flags: &[&str], says: &str| {
        assert_mentions(&site.load(CLEAN, "test.t", flags).unwrap(), &[says]);
        site.sql("SELECT count(*) FROM test.t").remove(0)
    };
    assert_eq!(count_after(&[], "Created test.t (id BIGINT, name STRING, born DATE, price DECIMAL(18,2))"), "2");
    assert_eq!(count_after(&[], "already loaded"), "2");
    assert_eq!(count_after(&["--again"], "Loaded 2 rows"), "4");
    for statement in ["TRUNCATE TABLE test.t", "DELETE FROM test.t WHERE id > 0", "DROP TABLE test.t"] {
        site.sql(statement);
        assert_eq!(count_after(&[], "Loaded 2 rows"), "2");
        assert_eq!(count_after(&[], "already loaded"), "2");
    }
}

fn a_rerun_after_a_failure_loads_only_what_is_missing(shape: Shape) {
    let site = Site::start(shape);
    site.sql("CREATE TABLE test.t (id TINYINT)");
    site.write("a.csv", "id\n1\n");
    site.write("b.csv", "id\n2\n300\n");
    let command = ["load", "a.csv", "b.csv", "--table", "test.t"];
    assert_mentions(&site.staffa(&command).unwrap_err(), &["b.csv: line 3, column `id`: value '300'"]);
    site.write("b.csv", "id\n2\n30\n");
    assert_mentions(&site.staffa(&command).unwrap(), &["a.csv is already loaded", "Loaded 2 rows from b.csv"]);
    assert_eq!(site.sql("SELECT id FROM test.t ORDER BY id"), ["1", "2", "30"]);
}

fn a_failed_first_load_leaves_nothing_behind(shape: Shape) {
    let site = Site::start(shape);
    let databases = site.sql("SHOW DATABASES");
    let files: [(&[u8], &[&str]); 3] = [
        (b"id,born\n1,01/02/2024\n", &["line 2", "'01/02/2024'", "--date-order dmy"]),
        (b"id,name\n1,a\n2,b,c\n3,d\n", &["line 3", "'2,b,c'"]),
        (b"id,name\n1,a\n2,caf\xe9\n", &["line 3, column `name`", "UTF-8"]),
    ];
    for (file, message) in files {
        for table in ["fresh.t", "test.t"] {
            assert_mentions(&site.load(file, table, &[]).unwrap_err(), message);
        }
        assert_eq!((&site.sql("SHOW DATABASES"), site.sql("SHOW TABLES FROM test")), (&databases, vec![]));
    }
    site.load(files[0].0, "fresh.t", &["--date-order", "dmy"]).unwrap();
    assert_eq!(site.sql("SELECT * FROM fresh.t"), ["1 2024-02-01"]);
}

fn names_stay_text(shape: Shape) {
    let site = Site::start(shape);
    let file = "\"a` INT); DROP DATABASE test; --\",\"b=1,(c)\",größe,select,back\\\n1,2,3,NA,5\n";
    site.load(file, "test.my `table`?/#1", &["--null", "NA"]).unwrap();
    let printed = site.staffa(&["sql", "--database", "test", "-e", "SELECT * FROM `my ``table``?/#1`"]).unwrap();
    assert_eq!(printed, "a` INT); DROP DATABASE test; --\tb=1,(c)\tgröße\tselect\tback\\\\\n1\t2\t3\tNULL\t5\n");
}

fn the_password_comes_from_a_file(shape: Shape) {
    let site = Site::start(shape);
    site.sql("SET PASSWORD = PASSWORD('open sesame')");
    assert_mentions(&site.load(CLEAN, "test.t", &[]).unwrap_err(), &["Access denied"]);
    site.write("secret", "open sesame\n");
    site.load(CLEAN, "test.t", &["--password-file", "secret"]).unwrap();
}
