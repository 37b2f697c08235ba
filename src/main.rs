//! The `staffa` command.

mod demo;
mod platform;
mod serve;
mod settings;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use staffa_client::{LoadArguments, SqlArguments};
use staffa_common::{Error, Result};

use crate::serve::ServeArguments;

/// A real-time analytic database that speaks MySQL.
#[derive(Parser)]
#[command(name = "staffa", version)]
struct Arguments {
    /// A TOML file with a key for any flag. Flags and STAFFA_* variables override it
    #[arg(long, global = true, env = "STAFFA_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a server
    Serve(ServeArguments),
    /// Run a server, load the flights that left New York in 2013, and answer a few questions about them
    Demo {
        /// Stop after the answers instead of serving on
        #[arg(long, env = "STAFFA_EXIT")]
        exit: bool,
        #[command(flatten)]
        server: ServeArguments,
    },
    /// Load CSV, JSON or Parquet files into a table, which is created if it is missing
    Load(LoadArguments),
    /// Run SQL statements
    Sql(SqlArguments),
    #[command(hide = true, alias = "be")]
    Fe {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        flags: Vec<String>,
    },
}

fn main() -> ExitCode {
    match platform::check_processor().and_then(|()| run()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<()> {
    match settings::parse::<Arguments>()?.command {
        Command::Serve(server) => serve::run(server, |_| Ok(true)),
        Command::Demo { exit, server } => {
            let password = server.root_password()?.unwrap_or_default();
            serve::run(server, move |addresses| demo::run(addresses, &password, exit).map(|()| !exit))
        }
        Command::Load(arguments) => staffa_client::load(arguments),
        Command::Sql(arguments) => staffa_client::sql(arguments),
        Command::Fe { .. } => {
            Err(Error::invalid("separate frontends and backends are not supported; `staffa serve` runs one of each"))
        }
    }
}
