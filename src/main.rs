//! The `staffa` command.

mod demo;
mod flags;
mod platform;
mod serve;
mod settings;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use staffa_client::{LoadArguments, SqlArguments};
use staffa_common::Result;

use crate::flags::{BackendArguments, FrontendArguments, ServeArguments};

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
    /// Run a server: one frontend and one backend
    Serve(ServeArguments),
    /// Run a frontend, which keeps the catalog and takes statements and loads
    Fe(FrontendArguments),
    /// Run a backend, which holds data and runs queries
    Be(BackendArguments),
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
    /// Make a stopped frontend the only one of its cluster, after most frontends were lost for good
    Recover {
        /// The frontend's data folder
        #[arg(long, env = "STAFFA_DATA_DIR")]
        data_dir: PathBuf,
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
        Command::Serve(server) => serve::run(server.options()?, |_| Ok(true)),
        Command::Fe(frontend) => serve::run(frontend.options()?, |_| Ok(true)),
        Command::Be(backend) => serve::run(backend.options()?, |_| Ok(true)),
        Command::Demo { exit, server } => {
            let options = server.options()?;
            let password = options.root_password.clone().unwrap_or_default();
            serve::run(options, move |addresses| demo::run(addresses, &password, exit).map(|()| !exit))
        }
        Command::Load(arguments) => staffa_client::load(arguments),
        Command::Sql(arguments) => staffa_client::sql(arguments),
        Command::Recover { data_dir } => {
            println!("{}", staffa_server::recover(&data_dir)?);
            Ok(())
        }
    }
}
