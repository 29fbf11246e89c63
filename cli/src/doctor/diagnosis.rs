//! From facts to findings, each with the command that mends it.

use farwin::TransportKind;
use farwin_rdma::{PortState, PortSurvey};
use farwin_runtime::settings::{self, ENVIRONMENT, Row, TABLE};

use super::host::{Host, LockedMemory, interface_of};
use super::trial::Trials;
use crate::inspect::text::bytes;

pub struct Finding {
    /// A problem fails a job, or keeps it from a device. The rest are notes.
    pub is_problem: bool,
    pub what: String,
    pub remedy: String,
}

fn problem(what: impl Into<String>, remedy: impl Into<String>) -> Finding {
    Finding { is_problem: true, what: what.into(), remedy: remedy.into() }
}

fn note(what: impl Into<String>, remedy: impl Into<String>) -> Finding {
    Finding { is_problem: false, ..problem(what, remedy) }
}

const INSTALL: &str = "sudo apt-get install ibverbs-providers";
const DEBUG: &str = "FARWIN_LOG=debug farwin doctor";

pub fn diagnose(host: &Host, trials: &Trials) -> Vec<Finding> {
    let mut findings = bad_settings();
    findings.extend(
        (!host.has_loopback).then(|| problem("loopback is down", "sudo ip link set lo up")),
    );
    let has_device = !host.kernel_devices.is_empty();
    let has_verbs = trials.forced.iter().any(|it| matches!(it, (TransportKind::Rdma, Ok(_))));
    let mut obstacles = devices(host);
    obstacles.extend(locked_memory(&host.locked_memory).filter(|_| has_device));
    // A spare port that is down, or a limit that small windows fit in, does not keep a job from RDMA.
    obstacles.iter_mut().for_each(|obstacle| obstacle.is_problem &= !has_verbs);
    findings.extend(obstacles);
    // A trial that fails for one of those causes needs no finding of its own.
    if !findings.iter().any(|finding| finding.is_problem) {
        findings.extend(failed_trials(trials, has_device));
    }
    findings.extend(huge_pages(host));
    findings.sort_by_key(|finding| !finding.is_problem);
    findings
}

fn bad_settings() -> Vec<Finding> {
    let fault = |row: &Row| Some(problem(ENVIRONMENT.given(row).err()?.to_string(), unset(row)));
    TABLE.iter().filter_map(fault).collect()
}

fn unset(row: &Row) -> String {
    format!("unset {}", row.name)
}

fn devices(host: &Host) -> Vec<Finding> {
    let surveys = host.devices.as_deref().unwrap_or_default();
    if host.kernel_devices.is_empty() && surveys.is_empty() {
        let install = if host.devices.is_err() { format!("{INSTALL} && ") } else { String::new() };
        return vec![note(
            "this host has no RDMA device; soft-RoCE makes one of any network interface",
            install + "sudo rdma link add rxe0 type rxe netdev INTERFACE",
        )];
    }
    if let Err(cause) = &host.devices {
        return vec![problem(cause.to_string(), INSTALL)];
    }
    let is_hidden = |name: &&String| surveys.iter().all(|survey| survey.name != **name);
    let hidden = |name| match host.has_device_files {
        true => problem(format!("libibverbs has no provider for {name}"), INSTALL),
        false => problem(
            format!(
                "{name} has no file in /dev/infiniband; a container needs --device /dev/infiniband"
            ),
            "sudo modprobe ib_uverbs",
        ),
    };
    let mut findings: Vec<_> = host.kernel_devices.iter().filter(is_hidden).map(hidden).collect();
    for survey in surveys {
        match &survey.ports {
            Ok(ports) => findings.extend(ports.iter().flat_map(|it| port(&survey.name, it))),
            Err(cause) => {
                findings.push(problem(cause.to_string(), "sudo chmod a+rw /dev/infiniband/uverbs*"))
            }
        }
    }
    findings
}

fn port(device: &str, port: &PortSurvey) -> Option<Finding> {
    let &PortSurvey { number, mtu, max_mtu, .. } = port;
    let name = format!("{device} port {number}");
    let interface = interface_of(device, number).unwrap_or("INTERFACE".into());
    let interface = shlex::try_quote(&interface).ok()?;
    let add_address = format!("sudo ip address add ADDRESS/PREFIX dev {interface}");
    Some(match (port.state, port.is_ethernet) {
        (PortState::Down, true) => problem(
            format!("{name} is down, or has no cable"),
            format!("sudo ip link set {interface} up"),
        ),
        (PortState::Down, false) => problem(
            format!("{name} is down, or has no cable"),
            format!("sudo ibportstate -C {device} -P {number} -D 0 {number} enable"),
        ),
        (PortState::Unmanaged, _) => {
            problem(format!("{name} waits for a subnet manager"), "sudo systemctl start opensm")
        }
        (PortState::Active, false) => return None,
        _ if port.gids.is_empty() => problem(format!("{name} has no GID"), add_address),
        _ if port.is_only_link_local => note(
            format!("{name} has only a link-local address, which no router passes"),
            add_address,
        ),
        _ if mtu < max_mtu => note(
            format!(
                "{name} has an MTU of {mtu}, and could have {max_mtu} if the switches allow it"
            ),
            format!("sudo ip link set {interface} mtu 9000"),
        ),
        _ => return None,
    })
}

fn locked_memory(locked: &LockedMemory) -> Option<Finding> {
    let limit = bytes(locked.limit.filter(|_| !locked.is_exempt)?);
    let what = format!(
        "RDMA can use only {limit} of memory in each process; memlock in /etc/security/limits.conf \
         raises that for good, and --ulimit memlock=-1 does for a container"
    );
    Some(problem(what, "sudo prlimit --pid $$ --memlock=unlimited"))
}

fn failed_trials(trials: &Trials, has_device: bool) -> Vec<Finding> {
    let suspect = |rows: &[Row]| {
        let is_set = |row: &&Row| matches!(ENVIRONMENT.given(row), Ok(Some(_)));
        rows.iter().find(is_set).map_or(DEBUG.into(), unset)
    };
    let is_expected = |kind| kind != TransportKind::Rdma || has_device;
    let forced = trials.forced.iter().filter(|(kind, _)| is_expected(*kind));
    let failure = |(kind, trial): &(_, anyhow::Result<_>)| {
        let cause = trial.as_ref().err()?;
        let remedy = match kind {
            TransportKind::Rdma => suspect(&[
                settings::RDMA_DEVICE.row,
                settings::RDMA_PORT.row,
                settings::RDMA_PORTS.row,
                settings::RDMA_GID_INDEX.row,
                settings::RDMA_PKEY.row,
            ]),
            _ => DEBUG.into(),
        };
        Some(problem(format!("{kind} does not work: {cause:#}"), remedy))
    };
    let mut findings: Vec<_> = forced.filter_map(failure).collect();
    if let (true, Err(cause), _) | (true, _, Err(cause)) =
        (findings.is_empty(), &trials.within_a_host, &trials.between_hosts)
    {
        let remedy = suspect(&[settings::TRANSPORT.row]);
        findings.push(problem(format!("a job would fail: {cause:#}"), remedy));
    }
    findings
}

fn huge_pages(host: &Host) -> Option<Finding> {
    let is_transparent =
        !matches!(host.transparent_huge_pages.as_deref(), None | Some("never" | "deny"));
    let has_none = !host.huge_pages.is_empty() && host.huge_pages.iter().all(|it| it.free == 0);
    (has_none && !is_transparent).then(|| {
        let reserved = host.huge_pages[0].total;
        note(
            "no huge page is free, so memory that asks for them gets ordinary pages",
            format!("sudo sysctl vm.nr_hugepages={}", reserved + 512),
        )
    })
}
