//! The `panewise` command.

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: panewise_cli::Allocator = panewise_cli::Allocator;

fn main() -> ExitCode {
    panewise_cli::main(std::env::args_os()).into()
}
