//! The `panewise` command.

use std::process::ExitCode;

fn main() -> ExitCode {
    panewise_cli::main(std::env::args_os()).into()
}
