//! `farwin config`: the table of settings, with the values in force.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use farwin_runtime::settings::{ENVIRONMENT, Placement, Row, TABLE};
use serde_json::{Value, json};

use crate::complain;
use crate::inspect::{json, text};

#[derive(clap::Args)]
#[command(after_help = "\
A token is never shown. The exit status is 1 if a value is bad.

Examples:
  farwin config
  srun -n 1 farwin config --json")]
pub struct Options {
    /// Print JSON
    #[arg(long)]
    json: bool,

    /// Print the manual's page on settings
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
}

const PAGE_HEAD: &str = "\
# Settings

Settings are environment variables. `farwin config` shows the values in force and checks them, and
`farwin config --markdown` prints this page.

Spaces around a value do not matter, and a blank one counts as unset. Letter case matters only in
tokens, paths, commands and the names of jobs and pretended hosts. A bad value is an error that
names the variable. Any other `FARWIN_*` variable gets a warning with the nearest name, once on
each host.

| Variable | Default | Accepts | Meaning |
| --- | --- | --- | --- |
";

pub fn show(options: &Options) -> Result<ExitCode> {
    if options.markdown {
        write!(io::stdout(), "{PAGE_HEAD}{}", TABLE.iter().map(page_row).collect::<String>())?;
        return Ok(ExitCode::SUCCESS);
    }
    let placement = Placement::read(&ENVIRONMENT);
    let launched = placement.as_ref().ok().and_then(Option::as_ref);
    if options.json {
        let settings: Vec<_> = TABLE.iter().map(setting_as_json).collect();
        let launcher = launched.map(|Placement { launcher, rank, size, job, .. }| {
            json!({"name": launcher, "rank": rank, "size": size, "job": job})
        });
        json::print(&json!({"settings": settings, "launcher": launcher}))?;
    } else {
        text::table("VARIABLE\tVALUE\tFROM\tMEANING", TABLE.iter().map(table_row))?;
        launched.map(print_placement).transpose()?;
    }
    let mut faults: Vec<_> = TABLE.iter().filter_map(|row| ENVIRONMENT.given(row).err()).collect();
    faults.extend(placement.err());
    if faults.is_empty() {
        faults.extend(ENVIRONMENT.token().err());
    }
    faults.iter().for_each(complain);
    Ok(ExitCode::from(u8::from(!faults.is_empty())))
}

/// The value to show, and where it comes from.
fn in_force(row: &Row) -> (Option<String>, &'static str) {
    match (ENVIRONMENT.given(row), row.default) {
        (Err(_), _) => (None, "bad value"),
        (Ok(Some(_)), _) if row.is_secret => (Some("(hidden)".into()), "environment"),
        (Ok(Some(text)), _) => (Some(text), "environment"),
        (Ok(None), Some(default)) => (Some(default.into()), "default"),
        (Ok(None), None) => (None, "unset"),
    }
}

fn table_row(row: &Row) -> String {
    let (value, source) = in_force(row);
    let (value, meaning) = (text::cell(&value.unwrap_or_default()), row.meaning.replace('`', ""));
    format!("{}\t{value}\t{source}\t{meaning}", row.name)
}

fn setting_as_json(row @ Row { name, default, accepts, meaning, .. }: &Row) -> Value {
    let (value, source) = in_force(row);
    json!({
        "name": name, "value": value, "from": source,
        "default": default, "accepts": accepts, "meaning": meaning,
    })
}

fn page_row(Row { name, default, accepts, meaning, .. }: &Row) -> String {
    let default = default.map(|default| format!("`{default}` ")).unwrap_or_default();
    format!("| `{name}` | {default}| {accepts} | {meaning} |\n")
}

fn print_placement(Placement { launcher, rank, size, job, .. }: &Placement) -> io::Result<()> {
    let size = size.map(|size| format!(" of {size}")).unwrap_or_default();
    let job = job.as_ref().map(|job| format!(", in job {job:?}")).unwrap_or_default();
    writeln!(io::stdout(), "\n{launcher} says that this is rank {rank}{size}{job}.")
}
