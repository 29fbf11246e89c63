//! The launcher's command line, as people write it for MPICH's Hydra and for Open MPI. Their
//! options have one dash or two and up to two values, which clap cannot express.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::host_list::{self, Host};

pub enum Request {
    Run(Line),
    Help,
    Version,
}

#[derive(Default)]
pub struct Line {
    /// At least one, in the order of their ranks.
    pub programs: Vec<Program>,
    /// All that were named, anywhere.
    pub hosts: Vec<Host>,
    pub ranks_per_host: Option<u32>,
    /// Left for clap, under farwin's names for them.
    pub own_options: Vec<OsString>,
    /// What starts each line of standard output and of standard error, with `%r` for the rank.
    pub labels: [String; 2],
    /// The rank that gets standard input.
    pub reader: Option<u32>,
    /// Whether the command was called `mpiexec` or `mpirun`.
    pub is_aliased: bool,
    timeout: Option<Duration>,
}

#[derive(Default)]
pub struct Program {
    pub ranks: u32,
    /// Not empty.
    pub command: Vec<OsString>,
    pub folder: Option<PathBuf>,
    /// Searched before `PATH`.
    pub path: Option<OsString>,
    /// The last value of a name counts.
    pub variables: Vec<(OsString, OsString)>,
}

/// Options that change nothing about a job on one machine, by how many values they take. Hydra too
/// gives local ranks the whole environment, whatever it is told to pass on.
const IGNORED: [&str; 3] = [
    "oversubscribe nooversubscribe allow-run-as-root use-hwthread-cpus report-bindings display-map \
     display-allocation bynode bycore byslot bysocket hetero-nodes noprefix q quiet v verbose \
     enable-x disable-x disable-hostname-propagation pmi-port print-all-exitcodes hybrid-hosts \
     display-devel-map print-rank-map report-state-on-timeout get-stack-traces \
     genvall envall genvnone envnone",
    "rank-by display launcher launcher-exec bootstrap bootstrap-exec rmk demux iface localhost \
     topolib membind order-nodes usize prefix arch tune am cpus-per-proc cpus-per-rank genvlist \
     envlist runtime-options memory-alloc-kinds",
    "mca gmca omca prtemca pmixmca",
];

struct Parser<'a> {
    words: VecDeque<OsString>,
    read: &'a dyn Fn(&Path) -> Result<Vec<u8>>,
    line: Line,
    /// For every program.
    variables: Vec<(OsString, OsString)>,
    has_read_programs: bool,
    /// A part of the machine, for each of which the line asks for some ranks.
    uncounted_unit: Option<String>,
}

/// One option, with any value that was joined to it.
struct Given {
    written: String,
    joined: Option<OsString>,
}

/// `read` gives the bytes of a file that the line names.
pub fn parse(words: &[OsString], read: &dyn Fn(&Path) -> Result<Vec<u8>>) -> Result<Request> {
    let (words, line) = (words.iter().cloned().collect(), Line::default());
    let line = Line { reader: Some(0), ..line };
    Parser {
        words,
        read,
        line,
        variables: Vec::new(),
        has_read_programs: false,
        uncounted_unit: None,
    }
    .parse()
}

impl Line {
    pub fn size(&self) -> u64 {
        self.programs.iter().map(|program| u64::from(program.ranks)).sum()
    }

    pub fn program_of(&self, rank: u32) -> &Program {
        let mut end = 0;
        let has_it = |program: &&Program| {
            end += u64::from(program.ranks);
            u64::from(rank) < end
        };
        self.programs.iter().find(has_it).expect("the rank is one of the job's")
    }

    /// From `--timeout`, or else from the variable that both other launchers read.
    pub fn time_limit(&self) -> Result<Option<Duration>> {
        let variable = std::env::var_os("MPIEXEC_TIMEOUT").filter(|value| !value.is_empty());
        let limit = match (self.timeout, variable) {
            (None, Some(value)) => Some(seconds("MPIEXEC_TIMEOUT", &value)?),
            (given, _) => given,
        };
        Ok(limit.filter(|limit| !limit.is_zero()))
    }
}

impl Parser<'_> {
    fn parse(mut self) -> Result<Request> {
        loop {
            let (mut program, first_host) = (Program::default(), self.line.hosts.len());
            let mut is_literal = false;
            while !is_literal
                && let Some(word) = self.words.pop_front_if(|it| it.as_bytes().starts_with(b"-"))
            {
                is_literal = word == "--";
                if !is_literal && let Some(request) = self.option(&word, &mut program)? {
                    return Ok(request);
                }
            }
            let rest = std::iter::from_fn(|| self.words.pop_front_if(|it| is_literal || it != ":"));
            program.command = rest.collect();
            ensure!(!program.command.is_empty(), "there is no program to run; see --help");
            if program.ranks == 0 {
                if let Some(unit) = &self.uncounted_unit {
                    bail!("ranks are not counted for each {unit:?}; give their number with -n");
                }
                program.ranks = self.slots(first_host);
            }
            self.line.programs.push(program);
            if self.words.pop_front().is_none() {
                break;
            }
        }
        for program in &mut self.line.programs {
            program.variables.splice(..0, self.variables.iter().cloned());
        }
        let (reader, size) = (self.line.reader.unwrap_or(0), self.line.size());
        ensure!(u64::from(reader) < size, "--stdin names rank {reader}, but there are {size}");
        Ok(Request::Run(self.line))
    }

    /// How many ranks a program has that was given no count.
    fn slots(&self, first_host: usize) -> u32 {
        let Line { hosts, ranks_per_host, .. } = &self.line;
        let slots = hosts[first_host..].iter().map(|it| ranks_per_host.or(it.slots).unwrap_or(1));
        slots.reduce(u32::saturating_add).or(*ranks_per_host).unwrap_or(1)
    }

    fn option(&mut self, word: &OsStr, program: &mut Program) -> Result<Option<Request>> {
        let given = &mut Given::of(word);
        let name = given.written.trim_start_matches('-').to_owned();
        match &*name {
            "h" | "help" => return Ok(Some(Request::Help)),
            "V" | "version" | "info" => return Ok(Some(Request::Version)),
            "n" | "np" | "c" | "ranks" => program.ranks = self.count(given)?,
            "ppn" | "perhost" | "N" | "npernode" => {
                self.line.ranks_per_host = Some(self.count(given)?)
            }
            "npersocket" => {
                self.uncounted_unit = self.count(given).map(|_| Some("socket".into()))?
            }
            "pernode" => self.line.ranks_per_host = Some(1),
            "map-by" => match *Vec::from_iter(self.text(given)?.split(':')) {
                ["ppr", each, "node", ..] => {
                    self.line.ranks_per_host = Some(count(&given.written, each)?)
                }
                ["ppr", _, unit, ..] => self.uncounted_unit = Some(unit.into()),
                _ => {}
            },
            "H" | "host" | "hosts" | "hostlist" => {
                let hosts = host_list::parse(&self.text(given)?);
                self.line.hosts.extend(hosts.context(given.written.clone())?);
            }
            "f" | "hostfile" | "machinefile" | "machine" | "default-hostfile" => {
                let (path, text) = self.file(given)?;
                let hosts = host_list::parse(&text).with_context(|| format!("host file {path:?}"));
                self.line.hosts.extend(hosts?);
            }
            "configfile" | "app" => self.read_programs(given)?,
            "wdir" | "wd" => program.folder = Some(self.value(given)?.into()),
            "path" => program.path = Some(self.value(given)?),
            "x" | "env" | "genv" => {
                let variable = self.variable(given, name != "x")?;
                let is_for_all = name == "genv" || (name == "x" && self.line.programs.is_empty());
                if is_for_all { &mut self.variables } else { &mut program.variables }
                    .extend(variable);
            }
            "transport" | "bind" => {
                let value = self.value(given)?;
                self.own(&name, Some(&value));
            }
            "bind-to" | "binding" => {
                let unit = self.text(given)?;
                self.bind_to(&unit);
            }
            "bind-to-core" | "bind-to-socket" | "bind-to-none" => {
                self.bind_to(name.trim_start_matches("bind-to-"))
            }
            "keep-going" | "disable-auto-cleanup" | "enable-recovery" => {
                self.own("keep-going", None)
            }
            "l" | "prepend-rank" => self.line.labels = ["[%r] "; 2].map(Into::into),
            "prepend-pattern" => self.line.labels = [&self.text(given)?; 2].map(Clone::clone),
            "tag-output" => {
                self.line.labels = ["stdout", "stderr"].map(|it| format!("[1,%r]<{it}>: "))
            }
            "output" => {
                let text = self.text(given)?;
                ensure!(text.eq_ignore_ascii_case("tag"), "--output takes only tag, not {text:?}");
                self.words.push_front("--tag-output".into());
            }
            "timeout" => {
                let value = self.value(given)?;
                self.line.timeout = Some(seconds(&given.written, &value)?);
            }
            "stdin" => {
                let text = self.text(given)?;
                let bad = || format!("--stdin takes a rank or none, not {text:?}");
                self.line.reader =
                    (text != "none").then(|| text.parse().with_context(bad)).transpose()?;
            }
            _ => {
                let is_listed = |names: &&str| names.split(' ').any(|known| known == name);
                let Some(values) = IGNORED.iter().position(is_listed) else {
                    bail!("there is no option {:?}; see --help", given.written);
                };
                (0..values).try_for_each(|_| self.value(given).map(drop))?;
            }
        }
        ensure!(given.joined.is_none(), "{} takes no value", given.written);
        Ok(None)
    }

    /// The last of each counts, where clap would refuse a second.
    fn own(&mut self, name: &str, value: Option<&OsStr>) {
        let mut option = OsString::from(format!("--{name}"));
        self.line.own_options.retain(|known| !known.as_bytes().starts_with(option.as_bytes()));
        option.extend(value.into_iter().flat_map(|value| ["=".as_ref(), value]));
        self.line.own_options.push(option);
    }

    /// Ranks that are bound to something larger than a core share it.
    fn bind_to(&mut self, unit: &str) {
        let unit = unit.split(':').next().unwrap_or_default().to_lowercase();
        let is_shared = ["none", "socket", "package", "numa", "board", "l3cache"].contains(&&*unit);
        self.own("bind", Some(if is_shared { "none" } else { "cores" }.as_ref()));
    }

    /// `NAME=VALUE`, or Hydra's `NAME VALUE`. Open MPI's `NAME` asks for what is inherited anyway.
    fn variable(
        &mut self,
        given: &mut Given,
        has_value: bool,
    ) -> Result<Option<(OsString, OsString)>> {
        let (name, mut value) = split_at_equals(&self.value(given)?);
        ensure!(!name.is_empty(), "{} needs the name of a variable", given.written);
        if value.is_none() && has_value {
            value = Some(self.value(given)?);
        }
        Ok(value.map(|value| (name, value)))
    }

    /// Each line of the file is a program with its options.
    fn read_programs(&mut self, given: &mut Given) -> Result<()> {
        let is_first = !std::mem::replace(&mut self.has_read_programs, true);
        ensure!(is_first, "there can be only one {}", given.written);
        let (path, text) = self.file(given)?;
        let lines = text.lines().map(|line| {
            shlex::split(line).with_context(|| format!("{path:?} has an open quote in {line:?}"))
        });
        let mut lines = lines.collect::<Result<Vec<_>>>()?;
        lines.retain(|words| !words.is_empty());
        self.words.extend(lines.join(&":".to_owned()).into_iter().map(Into::into));
        Ok(())
    }

    fn value(&mut self, given: &mut Given) -> Result<OsString> {
        let value = given.joined.take().or_else(|| self.words.pop_front());
        value.with_context(|| format!("{} needs a value", given.written))
    }

    fn text(&mut self, given: &mut Given) -> Result<String> {
        Ok(self.value(given)?.to_string_lossy().into_owned())
    }

    fn count(&mut self, given: &mut Given) -> Result<u32> {
        let text = self.text(given)?;
        count(&given.written, &text)
    }

    fn file(&mut self, given: &mut Given) -> Result<(PathBuf, String)> {
        let path = PathBuf::from(self.value(given)?);
        let bytes = (self.read)(&path).with_context(|| format!("cannot read {path:?}"))?;
        Ok((path, host_list::decode(&bytes)))
    }
}

impl Given {
    /// Also takes `-n4`.
    fn of(word: &OsStr) -> Self {
        let (name, joined) = split_at_equals(word);
        let written = name.to_string_lossy().into_owned();
        let stem = written.trim_end_matches(|c: char| c.is_ascii_digit());
        if joined.is_none() && stem != written && ["-n", "-np"].contains(&stem) {
            return Self { written: stem.into(), joined: Some(written[stem.len()..].into()) };
        }
        Self { written, joined }
    }
}

fn split_at_equals(word: &OsStr) -> (OsString, Option<OsString>) {
    let parts = word.as_bytes().splitn(2, |&byte| byte == b'=');
    let mut parts = parts.map(|part| OsStr::from_bytes(part).to_owned());
    (parts.next().unwrap_or_default(), parts.next())
}

fn count(option: &str, text: &str) -> Result<u32> {
    let count = text.trim().parse().ok().filter(|&count| count > 0);
    count.with_context(|| format!("{option} takes a number from 1, not {text:?}"))
}

/// Hydra takes a negative time for none, and Open MPI 0.
fn seconds(source: &str, value: &OsStr) -> Result<Duration> {
    let seconds = value.to_str().and_then(|text| text.trim().parse::<f64>().ok());
    let time =
        seconds.and_then(|it| Duration::try_from_secs_f64(if it < 0.0 { 0.0 } else { it }).ok());
    time.with_context(|| format!("{source} takes a number of seconds, not {value:?}"))
}
