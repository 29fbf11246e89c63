//! `farwin completions`.

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  farwin completions bash > ~/.local/share/bash-completion/completions/farwin
  farwin completions fish > ~/.config/fish/completions/farwin.fish")]
pub struct Options {
    /// The shell to print a script for
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub fn print(options: &Options) -> Result<ExitCode> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(options.shell, &mut crate::Arguments::command(), "farwin", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}
