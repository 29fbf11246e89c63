//! The commands that use a window by its name, and the hosting of such windows.

mod copy;
pub mod host;
mod spool;

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use farwin::raw::named::is_ticket;
use farwin::{Assertions, ErrorClass, Guest, LockKind, OWNER, Op};

use crate::complain;
use crate::discovery::{Found, Whereabouts};

const VOLATILE: &str = "\
A window is memory: it is gone when its owner is, and nothing is written to disk.

Sizes are bytes, as in 4096, 64k, 1.5GiB or '2 GB'. k and KiB are 1,024, and kB is 1,000.";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Copy a file, or standard input, into a named window
    #[command(after_help = format!("{VOLATILE}\n\nExample:\n  farwin put scratch data.bin --offset 4k"))]
    Put(copy::Put),
    /// Copy a named window to a file, or to standard output
    #[command(after_help = format!("{VOLATILE}\n\nExample:\n  farwin get scratch --length 1MiB | sha256sum"))]
    Get(copy::Get),
    /// Add to a 64-bit counter in a named window, atomically, and print its new value
    #[command(after_help = format!("{VOLATILE}\n\nExample:\n  farwin add visits -1 --offset 8"))]
    Add(Add),
    /// Print a secret that, as FARWIN_TOKEN, opens one named window and nothing else
    #[command(after_help = "Example:\n  farwin credential scratch")]
    Credential(Target),
}

/// A window, and where to look for it.
#[derive(clap::Args)]
pub struct Target {
    /// The name that the window is published under, or its ticket
    name: String,

    #[command(flatten)]
    whereabouts: Whereabouts,
}

#[derive(clap::Args)]
pub struct Add {
    #[command(flatten)]
    target: Target,

    /// How much to add. It may be negative, and 0 only reads
    #[arg(default_value_t = 1, allow_negative_numbers = true, value_parser = |text: &str| text.trim().parse::<i64>())]
    amount: i64,

    /// Where the counter is, in bytes: a multiple of 8
    #[arg(long, value_name = "SIZE", default_value = "0", value_parser = crate::size::parse)]
    offset: usize,
}

pub fn run(command: &Command) -> Result<ExitCode> {
    match command {
        Command::Put(options) => copy::put(options),
        Command::Get(options) => copy::get(options),
        Command::Add(options) => add(options),
        Command::Credential(target) => {
            ensure!(!is_ticket(&target.name), "a ticket has its credential in it; give a name");
            let (_, Found { token, .. }) = target.find::<u8>()?;
            Ok(writeln!(std::io::stdout(), "{}", token.credential(&target.name).reveal())?)
        }
    }?;
    Ok(ExitCode::SUCCESS)
}

fn add(&Add { ref target, amount, offset }: &Add) -> Result<()> {
    const WORD: usize = size_of::<i64>();
    ensure!(
        offset.is_multiple_of(WORD),
        "a counter has {WORD} bytes, so it cannot be at offset {offset}"
    );
    let window = target.open::<i64>()?;
    ensure!(
        offset / WORD < window.len(),
        "{} is too small for a counter at offset {offset}",
        target.title()
    );
    // An atomic needs no lock, and so does not wait for a long put or get.
    let before = window.lock_with(LockKind::Shared, Assertions::NO_CHECK, |epoch| {
        epoch.fetch_op(OWNER, offset / WORD, amount, if amount == 0 { Op::NoOp } else { Op::Sum })
    })?;
    Ok(writeln!(std::io::stdout(), "{}", before.wrapping_add(amount))?)
}

impl Target {
    /// For messages, which must not repeat a secret.
    fn title(&self) -> String {
        if is_ticket(&self.name) {
            "the ticket's window".into()
        } else {
            format!("{:?}", self.name)
        }
    }

    fn open<T: farwin::bytemuck::Pod>(&self) -> Result<Guest<T>> {
        Ok(if is_ticket(&self.name) { Guest::open(&self.name)? } else { self.find()?.0 })
    }

    /// Opens a name on the one coordinator that has it.
    fn find<T: farwin::bytemuck::Pod>(&self) -> Result<(Guest<T>, Found)> {
        let Self { name, whereabouts } = self;
        let (mut opened, mut has_asked_all) = (Vec::new(), true);
        let mut pass_over = |cause| {
            has_asked_all = false;
            complain(format_args!("{cause:#}"));
        };
        for found in whereabouts.find(Some(name), &mut pass_over)? {
            match Guest::open_at(&found.address, found.token.reveal(), name) {
                Err(absent)
                    if absent.class() == ErrorClass::Name && whereabouts.given().is_none() => {}
                window => opened.push((window?, found)),
            }
        }
        if opened.len() > 1 {
            let addresses: Vec<_> = opened.iter().map(|(_, found)| &*found.address).collect();
            bail!(
                "{name:?} is published at {}; choose one with --coordinator",
                addresses.join(" and at ")
            );
        }
        let Some(only) = opened.pop() else {
            ensure!(
                has_asked_all,
                "{name:?} was not found, but not every coordinator could be asked"
            );
            bail!(
                "none of your jobs on this machine publishes {name:?}; `farwin serve --window` hosts a window"
            );
        };
        Ok(only)
    }
}
