//! Host lists and host files, in the forms of Hydra, Open MPI and the batch systems.

use std::net::Ipv6Addr;

use anyhow::{Context, Result, ensure};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    pub name: String,
    pub slots: Option<u32>,
}

/// At least one. Commas and line ends both separate hosts.
pub fn parse(text: &str) -> Result<Vec<Host>> {
    let lines = text.split(['\n', '\r']).map(|line| line.split('#').next().unwrap_or_default());
    let entries = lines.flat_map(split_outside_values).filter(|entry| !entry.trim().is_empty());
    let hosts: Vec<_> = entries
        .map(|entry| host(entry).with_context(|| format!("cannot read {:?}", entry.trim())))
        .collect::<Result<_>>()?;
    ensure!(!hosts.is_empty(), "it names no host");
    Ok(hosts)
}

/// The text of a file, however an editor has saved it.
pub fn decode(bytes: &[u8]) -> String {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&Vec::from_iter(rest.as_chunks().0.iter().copied().map(unit)))
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).replace('\u{feff}', ""),
    }
}

/// A line such as `a:2 binding=user:0,1` is one host.
fn split_outside_values(line: &str) -> impl Iterator<Item = &str> {
    line.splitn(if line.contains('=') { 1 } else { usize::MAX }, ',')
}

fn host(entry: &str) -> Result<Host> {
    let entry = entry.split('=').map(str::trim).collect::<Vec<_>>().join("=");
    let mut words = entry.split_whitespace();
    let first = words.next().unwrap_or_default();
    let first = first.split_once('@').map_or(first, |(_user, host)| host);
    let (name, rest) = match first.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((address, rest)) => (address, rest.trim_start_matches(':')),
        None if first.parse::<Ipv6Addr>().is_ok() => (first, ""),
        None => first.split_once(':').unwrap_or((first, "")),
    };
    ensure!(!name.is_empty() && !name.contains('='), "it does not start with a host's name");
    let mut count = rest.split(':').next().filter(|count| !["", "*"].contains(count));
    for (position, word) in words.enumerate() {
        match word.split_once('=') {
            Some(("slots" | "cpu" | "count", value)) => count = Some(value),
            Some(_) => {}
            // Grid Engine's files have a count, and then a queue and more.
            None if position == 0 => count = Some(word),
            None => {}
        }
    }
    let slots = count.map(|it| it.parse().with_context(|| format!("{it:?} is no count of slots")));
    Ok(Host { name: name.into(), slots: slots.transpose()? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_entry_gives_its_host_and_its_slots() {
        for (entry, name, slots) in [
            ("a", "a", None),
            ("a:4", "a", Some(4)),
            ("a:4:ib0 binding=user:0,1", "a", Some(4)),
            ("\tme@a  slots = 4 max_slots=8 # ours, all of it", "a", Some(4)),
            ("a 4 all.q@a UNDEFINED", "a", Some(4)),
            ("::1", "::1", None),
            ("[::1]:4,", "::1", Some(4)),
        ] {
            assert_eq!(parse(entry).unwrap(), [Host { name: name.into(), slots }], "{entry}");
        }
        for entry in ["", "# none", "a:many", "a slots=-1", "slots=2", ":2", "a b"] {
            assert!(parse(entry).is_err(), "{entry}");
        }
    }
}
