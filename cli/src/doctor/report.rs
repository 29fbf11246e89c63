//! The doctor's report, for people and as JSON.

use std::io::{Write, stdout};

use anyhow::Result;
use farwin_proto::introspection::printable;
use farwin_rdma::{DeviceSurvey, Gid, PortState, PortSurvey};
use serde_json::{Value, json};

use super::diagnosis::Finding;
use super::host::{Host, HugePages, LockedMemory};
use super::network::Choice;
use super::trial::{Transfer, Trials};
use crate::inspect::json;
use crate::inspect::text::{bytes, table};

pub fn print(host: &Host, trials: &Trials, findings: &[Finding]) -> Result<()> {
    let devices = match host.devices.as_deref() {
        Ok([]) => vec!["  none".into()],
        Ok(devices) => devices.iter().flat_map(device_rows).collect(),
        Err(cause) => vec![format!("  {}", one_line(cause))],
    };
    table("RDMA devices", devices)?;

    let choice = |Choice { what, value, setting }: &_| {
        format!("  {what}\t{}\t{}", one_line(value), setting.name)
    };
    table("\nBetween hosts", host.choices.iter().map(choice))?;

    let transparent = host.transparent_huge_pages.as_deref().unwrap_or("absent");
    let pool = |&HugePages { size, total, free }| {
        format!("  huge pages of {}\t{free} free of {total}", bytes(size))
    };
    let mut memory = vec![format!("  locked-memory limit\t{}", limit(&host.locked_memory))];
    memory.extend(host.huge_pages.iter().map(pool));
    memory.push(format!("  transparent huge pages\t{transparent}, for shared memory"));
    table("\nMemory", memory)?;

    let forced = trials.forced.iter().map(|(kind, trial)| match trial {
        Ok(Transfer { round_trip_seconds, bytes_per_second, .. }) => {
            let (micros, rate) = (round_trip_seconds * 1e6, bytes(*bytes_per_second as u64));
            format!("  {kind}\tworks: {micros:.2} µs for a small get, {rate}/s for large puts")
        }
        Err(cause) => format!("  {kind}\tfails: {}", one_line(cause)),
    });
    table("\nTransfers between two processes on this host", forced)?;

    let choice = |(place, trial): (&str, &Result<Transfer>)| match trial {
        Ok(transfer) => {
            format!("  {place}\t{} ({})", transfer.transport, one_line(&transfer.reason))
        }
        Err(cause) => format!("  {place}\tnothing: {}", one_line(cause)),
    };
    let places =
        [("within a host", &trials.within_a_host), ("between such hosts", &trials.between_hosts)];
    table("\nA job would get", places.map(choice))?;

    for finding @ Finding { what, remedy, .. } in findings {
        writeln!(stdout(), "\n{}: {}\n  {remedy}", severity(finding), one_line(what))?;
    }
    if !findings.iter().any(|finding| finding.is_problem) {
        writeln!(stdout(), "\nNo problem was found.")?;
    }
    Ok(())
}

pub fn print_json(host: &Host, trials: &Trials, findings: &[Finding]) -> Result<()> {
    let LockedMemory { limit, hard_limit, is_exempt } = host.locked_memory;
    let pool =
        |HugePages { size, total, free }: &_| json!({"size": size, "total": total, "free": free});
    let finding = |finding @ Finding { what, remedy, .. }: &_| json!({"severity": severity(finding), "what": what, "remedy": remedy});
    let choice = |Choice { what, value, setting }: &_| json!({"what": what, "value": value, "setting": setting.name});
    let forced = trials.forced.iter().map(|(kind, trial)| (kind.to_string(), trial_as_json(trial)));
    json::print(&json!({
        "devices": host.devices.iter().flatten().map(device_as_json).collect::<Value>(),
        "libraryError": host.devices.as_ref().err().map(ToString::to_string),
        "network": host.choices.iter().map(choice).collect::<Value>(),
        "lockedMemory": {"limit": limit, "hardLimit": hard_limit, "exempt": is_exempt},
        "hugePages": host.huge_pages.iter().map(pool).collect::<Value>(),
        "transparentHugePages": host.transparent_huge_pages,
        "transports": forced.collect::<Value>(),
        "withinAHost": trial_as_json(&trials.within_a_host),
        "betweenHosts": trial_as_json(&trials.between_hosts),
        "findings": findings.iter().map(finding).collect::<Value>(),
    }))
}

fn device_rows(DeviceSurvey { name, ports }: &DeviceSurvey) -> Vec<String> {
    let name = printable(name);
    let port_rows = |port @ PortSurvey { number, mtu, max_mtu, gids, .. }: &_| {
        let (state, link) = (state(port), link(port));
        let head =
            format!("  {name} port {number}: {state}, {link}, MTU {mtu} of at most {max_mtu}");
        let gid = |Gid { index, address, fabric }: &_| {
            format!("    GID {index}\t{fabric}\t{}", address.to_canonical())
        };
        [head].into_iter().chain(gids.iter().map(gid)).collect::<Vec<_>>()
    };
    match ports {
        Ok(ports) => ports.iter().flat_map(port_rows).collect(),
        Err(cause) => vec![format!("  {}", one_line(cause))],
    }
}

fn device_as_json(DeviceSurvey { name, ports }: &DeviceSurvey) -> Value {
    let gid = |Gid { index, address, fabric }: &_| {
        let address = address.to_canonical().to_string();
        json!({"index": index, "address": address, "kind": fabric.to_string()})
    };
    let port = |port: &PortSurvey| {
        json!({
            "number": port.number, "state": state(port), "link": link(port),
            "mtu": port.mtu, "maxMtu": port.max_mtu,
            "gids": port.gids.iter().map(gid).collect::<Value>(),
        })
    };
    json!({
        "name": name,
        "ports": ports.iter().flatten().map(port).collect::<Value>(),
        "error": ports.as_ref().err().map(ToString::to_string),
    })
}

fn trial_as_json(trial: &Result<Transfer>) -> Value {
    match trial {
        Ok(Transfer { transport, reason, round_trip_seconds, bytes_per_second }) => json!({
            "works": true, "transport": transport, "reason": reason,
            "getSeconds": round_trip_seconds, "putBytesPerSecond": bytes_per_second,
        }),
        Err(cause) => json!({"works": false, "error": format!("{cause:#}")}),
    }
}

fn limit(locked: &LockedMemory) -> String {
    match locked.limit {
        None => "none".into(),
        Some(limit) if locked.is_exempt => format!("{}, which this user may exceed", bytes(limit)),
        Some(limit) => bytes(limit),
    }
}

fn state(port: &PortSurvey) -> &'static str {
    match port.state {
        PortState::Active => "active",
        PortState::Unmanaged => "waiting for a subnet manager",
        PortState::Down => "down",
    }
}

fn link(port: &PortSurvey) -> &'static str {
    if port.is_ethernet { "Ethernet" } else { "InfiniBand" }
}

fn severity(finding: &Finding) -> &'static str {
    if finding.is_problem { "problem" } else { "note" }
}

/// A cause may quote users' text.
fn one_line(cause: impl std::fmt::Display) -> String {
    printable(&format!("{cause:#}"))
}
