//! Loads nycflights13 the way `staffa load` does, and asks a few questions of it.

use std::io::Write;
use std::time::Instant;

use staffa_client::Connection;
use staffa_common::Result;
use staffa_server::Addresses;

const DATABASE: &str = "nycflights13";

macro_rules! data_file {
    ($name:literal) => {
        ($name, include_bytes!(concat!("../data/nycflights13/", $name)))
    };
}

const FILES: [(&str, &[u8]); 5] = [
    data_file!("flights.csv.gz"),
    data_file!("airlines.csv"),
    data_file!("airports.csv"),
    data_file!("planes.csv"),
    data_file!("weather.csv.gz"),
];

const QUESTIONS: [(&str, &str); 3] = [
    (
        "How many flights left each airport, and how late?",
        "SELECT origin, count(*) AS flights, round(avg(dep_delay), 1) AS mean_delay
FROM nycflights13.flights GROUP BY origin ORDER BY flights DESC",
    ),
    (
        "Which airlines most often arrive over an hour late?",
        "SELECT a.name, count(*) AS flights, round(100 * avg(f.arr_delay > 60), 1) AS percent_late
FROM nycflights13.flights f JOIN nycflights13.airlines a ON a.carrier = f.carrier
GROUP BY a.name ORDER BY percent_late DESC LIMIT 5",
    ),
    (
        "Does poor visibility delay departures?",
        "SELECT CASE WHEN w.visib < 1 THEN 'under a mile' WHEN w.visib < 5 THEN '1 to 5 miles' ELSE 'clear' END AS visibility,
       count(*) AS flights, round(avg(f.dep_delay), 1) AS mean_delay
FROM nycflights13.flights f JOIN nycflights13.weather w ON w.origin = f.origin AND w.time_hour = f.time_hour
GROUP BY visibility ORDER BY mean_delay DESC",
    ),
];

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    let start = Instant::now();
    work().map(|outcome| (outcome, start.elapsed().as_secs_f64() * 1e3))
}

pub fn run(addresses: Addresses, password: &str, will_exit: bool) -> Result<()> {
    let mut out = std::io::stdout();
    let connection = Connection::new(&format!("http://{}", addresses.http), "root", password);
    writeln!(out, "\nLoading every flight that left New York in 2013 (nycflights13, CC0):")?;
    for (file, bytes) in FILES {
        let table = file.split('.').next().unwrap_or(file);
        match timed(|| connection.load_bytes(file, bytes, DATABASE, table, Some("NA")))? {
            (0, _) => writeln!(out, "  {table:<9} already loaded")?,
            (rows, millis) => writeln!(out, "  {table:<9} {rows:>7} rows in {millis:.0} ms")?,
        }
    }
    for (question, sql) in QUESTIONS {
        let (answer, millis) = timed(|| connection.query(sql))?;
        writeln!(out, "\n-- {question}\n{sql};\n{answer}\n{millis:.1} ms")?;
    }
    let mysql = addresses.mysql.as_deref().and_then(|address| address.rsplit_once(':'));
    let (host, port) = mysql.expect("the demo runs a frontend");
    let when = if will_exit {
        "Without --exit the server keeps running. Connect"
    } else {
        "The server keeps running until Ctrl-C. Connect"
    };
    writeln!(out, "\n{when} with:\n  mysql -h {} -P {port} -u root {DATABASE}", host.trim_matches(['[', ']']))?;
    Ok(())
}
