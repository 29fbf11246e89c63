//! The `FARWIN_*` variables that a rank reads.

use std::ffi::OsString;
use std::str::FromStr;
use std::time::Duration;

use farwin_core::transport::TransportKind;
use farwin_core::{Peer, Result, ensure, error};
use rustix::thread::CpuSet;

pub const DEFAULT_JOIN_TIMEOUT: Duration = Duration::from_secs(120);

/// What the environment says. A variable that is blank counts as unset.
pub struct Settings {
    /// A job of one rank needs none.
    pub launch: Option<Launch>,
    pub host_id: String,
    pub cpus: Option<CpuSet>,
    pub means: Means,
}

/// Which transports a process may use, and how.
#[derive(Clone)]
pub struct Means {
    pub forced: Option<TransportKind>,
    pub cross_memory: bool,
    /// Whether introspection may read the bytes of windows.
    pub allows_reading: bool,
    pub rdma: farwin_rdma::Config,
}

/// How a rank finds the others.
pub struct Launch {
    pub coordinator: String,
    pub token: String,
    pub job: String,
    pub rank: Peer,
    pub size: u32,
    pub timeout: Duration,
}

/// Looks a variable up.
pub struct Variables<F>(pub F);

/// Those of this process.
pub const ENVIRONMENT: Variables<fn(&str) -> Option<OsString>> =
    Variables(|name| std::env::var_os(name));

impl Settings {
    pub fn read(variables: &Variables<impl Fn(&str) -> Option<OsString>>) -> Result<Self> {
        Ok(Self { launch: Launch::read(variables)?, ..Self::without_launch(variables)? })
    }

    /// For a process that is not the rank that its environment may describe.
    pub fn without_launch(
        variables: &Variables<impl Fn(&str) -> Option<OsString>>,
    ) -> Result<Self> {
        Ok(Self {
            launch: None,
            host_id: variables.text("FARWIN_HOST_ID")?.unwrap_or_default(),
            cpus: variables.get("FARWIN_CPUS", "a list of CPUs such as 0,1 or 4-7", cpus)?,
            means: Means::read(variables)?,
        })
    }
}

impl Means {
    fn read(variables: &Variables<impl Fn(&str) -> Option<OsString>>) -> Result<Self> {
        Ok(Self {
            forced: variables
                .get("FARWIN_TRANSPORT", "auto, shm, tcp or rdma", transport)?
                .flatten(),
            cross_memory: variables
                .get("FARWIN_CROSS_MEMORY", "on or off", switch)?
                .unwrap_or(true),
            allows_reading: variables
                .get("FARWIN_ALLOW_READ", "on or off", switch)?
                .unwrap_or(false),
            rdma: farwin_rdma::Config {
                device: variables.text("FARWIN_RDMA_DEVICE")?,
                port: variables.get("FARWIN_RDMA_PORT", "a port, counted from 1", number)?,
                gid_index: variables.get("FARWIN_RDMA_GID_INDEX", "an index from 0", number)?,
                max_transfer: variables.get(
                    "FARWIN_RDMA_MAX_TRANSFER",
                    "a count of bytes",
                    number,
                )?,
                max_registration: variables.get(
                    "FARWIN_RDMA_MAX_REGISTRATION",
                    "a count of bytes",
                    number,
                )?,
                control_address: None,
            },
        })
    }
}

impl Launch {
    fn read(variables: &Variables<impl Fn(&str) -> Option<OsString>>) -> Result<Option<Self>> {
        let rank = variables.get("FARWIN_RANK", "a number from 0", number::<u32>)?;
        let size = variables
            .get("FARWIN_SIZE", "a number from 1", |text| number(text).filter(|&size| size > 0))?;
        let Some(coordinator) = variables.text("FARWIN_COORDINATOR")? else {
            ensure!(
                rank.unwrap_or(0) == 0 && size.unwrap_or(1) == 1,
                Arg,
                "FARWIN_RANK or FARWIN_SIZE says that this is one of several ranks, but \
                 FARWIN_COORDINATOR is not set; set it to the address of `farwin serve`, or \
                 start the job with `farwin run`"
            );
            return Ok(None);
        };
        let missing = |name| error!(Arg, "FARWIN_COORDINATOR is set, so {name} must be set too");
        let rank = rank.ok_or_else(|| missing("FARWIN_RANK"))?;
        let size = size.ok_or_else(|| missing("FARWIN_SIZE"))?;
        ensure!(
            rank < size,
            Arg,
            "FARWIN_RANK is {rank}, but ranks count from 0 and FARWIN_SIZE is {size}"
        );
        let timeout = variables.get("FARWIN_JOIN_TIMEOUT", "a number of seconds", seconds)?;
        Ok(Some(Self {
            coordinator,
            token: variables.text("FARWIN_TOKEN")?.ok_or_else(|| missing("FARWIN_TOKEN"))?,
            job: variables.text("FARWIN_JOB")?.unwrap_or_default(),
            rank: Peer(rank),
            size,
            timeout: timeout.unwrap_or(DEFAULT_JOIN_TIMEOUT),
        }))
    }
}

impl<F: Fn(&str) -> Option<OsString>> Variables<F> {
    /// The value of a variable that `needed_for` cannot do without.
    pub fn required(&self, name: &str, needed_for: &str) -> Result<String> {
        self.text(name)?.ok_or_else(|| error!(Arg, "{name} must be set {needed_for}"))
    }

    /// The value is never shown, since it may be the token.
    fn text(&self, name: &str) -> Result<Option<String>> {
        let value = self.0(name).unwrap_or_default();
        let value = value.to_str().ok_or_else(|| error!(Arg, "{name} is not valid UTF-8"))?;
        Ok(Some(value.trim().to_owned()).filter(|value| !value.is_empty()))
    }

    fn get<T>(
        &self,
        name: &str,
        accepted: &str,
        parse: fn(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some(text) = self.text(name)? else { return Ok(None) };
        let value = parse(&text.to_lowercase());
        value.map(Some).ok_or_else(|| error!(Arg, "{name} is {text:?}, but it accepts {accepted}"))
    }
}

fn number<T: FromStr>(text: &str) -> Option<T> {
    text.trim().parse().ok()
}

fn seconds(text: &str) -> Option<Duration> {
    let seconds: f64 = number(text.strip_suffix('s').unwrap_or(text))?;
    // The bound keeps a deadline within what a clock can hold.
    (seconds > 0.0).then(|| Duration::from_secs_f64(seconds.min(u32::MAX.into())))
}

fn switch(text: &str) -> Option<bool> {
    match text {
        "on" | "true" | "yes" | "1" => Some(true),
        "off" | "false" | "no" | "0" => Some(false),
        _ => None,
    }
}

fn transport(text: &str) -> Option<Option<TransportKind>> {
    let kinds = [TransportKind::Shm, TransportKind::Rdma, TransportKind::Tcp];
    let kind = kinds.into_iter().find(|kind| kind.to_string() == text);
    (kind.is_some() || text == "auto").then_some(kind)
}

fn cpus(text: &str) -> Option<CpuSet> {
    let mut set = CpuSet::new();
    for part in text.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let (first, last) = (number(first)?, number(last)?);
        (first <= last && last < CpuSet::MAX_CPU)
            .then(|| (first..=last).for_each(|cpu| set.set(cpu)))?;
    }
    Some(set)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variables: &[(&str, &str)]) -> Result<Settings> {
        let value = |name: &str| {
            variables.iter().find(|(key, _)| name.strip_prefix("FARWIN_") == Some(key))
        };
        Settings::read(&Variables(|name: &str| value(name).map(|(_, value)| value.into())))
    }

    #[test]
    fn case_spaces_and_blank_values_do_not_matter() {
        let settings = read(&[
            ("TRANSPORT", " TCP\r\n"),
            ("CPUS", "0, 2-3"),
            ("COORDINATOR", " "),
            ("CROSS_MEMORY", "Off"),
        ]);
        let Settings { launch, cpus, means: Means { forced, cross_memory, .. }, .. } =
            settings.unwrap();
        assert!(launch.is_none() && !cross_memory);
        assert_eq!((forced, cpus.unwrap().count()), (Some(TransportKind::Tcp), 3));
    }

    #[test]
    fn a_bad_or_missing_value_names_its_variable() {
        let coordinator = ("COORDINATOR", "localhost:1");
        for (variables, expected) in [
            (&[("TRANSPORT", "verbs")][..], "FARWIN_TRANSPORT is \"verbs\", but it accepts auto"),
            (&[("CPUS", "0-99999")], "FARWIN_CPUS"),
            (&[("SIZE", "0")], "FARWIN_SIZE"),
            (&[("SIZE", "2"), ("RANK", "0")], "FARWIN_COORDINATOR is not set"),
            (&[coordinator, ("SIZE", "2")], "FARWIN_RANK must be set"),
            (&[coordinator, ("SIZE", "2"), ("RANK", "2")], "ranks count from 0"),
            (&[coordinator, ("SIZE", "2"), ("RANK", "1")], "FARWIN_TOKEN must be set"),
            (
                &[coordinator, ("SIZE", "2"), ("RANK", "1"), ("JOIN_TIMEOUT", "nan")],
                "FARWIN_JOIN_TIMEOUT",
            ),
        ] {
            let message = read(variables).err().unwrap().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
