//! Lets a TOML file give any flag its default.

use std::path::{Path, PathBuf};

use clap::{Command, Parser};
use staffa_common::{Error, Result};
use toml::{Table, Value};

/// Reads the command line. A flag overrides its `STAFFA_*` variable, which overrides the file named by `--config`.
pub fn parse<Arguments: Parser>() -> Result<Arguments> {
    let mut command = Arguments::command();
    let first_look = command.clone().ignore_errors(true).try_get_matches().ok();
    if let Some(path) = first_look.as_ref().and_then(|matches| matches.get_one::<PathBuf>("config")) {
        command = with_defaults(command, path).map_err(|error| error.at(path.display()))?;
    }
    Ok(Arguments::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit()))
}

/// One file can serve every command, so a key need only belong to one of them.
fn with_defaults(mut command: Command, path: &Path) -> Result<Command> {
    for (key, value) in std::fs::read_to_string(path)?.parse::<Table>().map_err(Error::invalid)? {
        let flag = key.replace('_', "-");
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let values: Vec<String> =
            value.as_array().map_or_else(|| vec![text(&value)], |items| items.iter().map(text).collect());
        if !command
            .get_subcommands()
            .flat_map(Command::get_arguments)
            .any(|argument| argument.get_long() == Some(&flag))
        {
            return Err(Error::invalid(format!("unknown setting '{key}'")));
        }
        command = command.mut_subcommands(|subcommand| {
            subcommand.mut_args(|argument| match argument.get_long() == Some(&flag) {
                true => argument.required(false).default_values(values.clone()),
                false => argument,
            })
        });
    }
    Ok(command)
}
