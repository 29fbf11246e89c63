//! The kinds of value that settings have, as people type them.

use std::net::SocketAddr;
use std::num::NonZero;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use farwin_engine::transport::TransportKind;
use farwin_engine::{Peer, time};
use farwin_proto::Token;
use rustix::thread::CpuSet;
use tracing_subscriber::EnvFilter;

use super::log_filter;
use crate::address::{Address, listening_address};

pub struct Kind<T> {
    /// Completes "it accepts".
    pub accepts: &'static str,
    /// Gets text that is not empty and has no space around it.
    pub parse: fn(&str) -> Option<T>,
    pub is_secret: bool,
}

const fn kind<T>(accepts: &'static str, parse: fn(&str) -> Option<T>) -> Kind<T> {
    Kind { accepts, parse, is_secret: false }
}

pub const TEXT: Kind<String> = kind("any text", parsed);
pub const PATH: Kind<PathBuf> = kind("a path", parsed);
pub const COMMAND: Kind<String> = kind("a command, with any arguments", parsed);
pub const FROM_ZERO: Kind<u32> = kind("a number from 0", parsed);
pub const FROM_ONE: Kind<u32> = kind("a number from 1", |text| parsed(text).map(NonZero::get));
pub const PORT: Kind<u8> = kind("a number from 1 to 255", |text| parsed(text).map(NonZero::get));
pub const BYTES: Kind<usize> = kind("a count of bytes", |text| parsed(text).map(NonZero::get));
pub const OCTET: Kind<u8> = kind("a number from 0 to 255", number);
pub const SERVICE_LEVEL: Kind<u8> =
    kind("a number from 0 to 15", |text| number(text).filter(|&it| it < 16));
pub const WORKERS: Kind<u8> =
    kind("a number from 0 to 15", |text| parsed(text).filter(|&it| it <= Peer::WORKERS));
pub const STREAMS: Kind<u8> =
    kind("a number from 1 to 8", |text| parsed(text).filter(|it| (1..=8).contains(it)));
pub const PARTITION_KEY: Kind<u16> =
    kind("a partition key such as 0x8012", |text| number(text).filter(|key| key & 0x7fff != 0));
pub const MTU: Kind<u32> = kind("256, 512, 1024, 2048 or 4096", |text| {
    parsed(text).filter(|mtu: &u32| mtu.is_power_of_two() && (256..=4096).contains(mtu))
});
pub const NAMES: Kind<Vec<String>> = kind("a list such as eth0,eth1", |text| list(text, parsed));
pub const RDMA_PORTS: Kind<Vec<(String, Option<u8>)>> =
    kind("a list such as mlx5_0:1,mlx5_1", |text| list(text, rdma_port));
pub const PORT_RANGE: Kind<RangeInclusive<u16>> = kind("a range such as 40000-40100", port_range);
pub const SWITCH: Kind<bool> = kind("on or off", switch);
pub const TIMEOUT: Kind<Option<Duration>> = kind(time::TIMEOUT_SYNTAX, time::timeout);
pub const TRANSPORT: Kind<Option<TransportKind>> = kind("auto, shm, tcp or rdma", transport);
pub const CPUS: Kind<CpuSet> = kind("a list of CPUs such as 0,1 or 4-7", cpus);
pub const ADDRESS: Kind<String> =
    kind("HOST:PORT or [IPV6]:PORT, after https:// for TLS", |text| {
        Address::parse(text).ok().and(parsed(text))
    });
pub const LISTENING_ADDRESS: Kind<SocketAddr> =
    kind("an IP address such as 0.0.0.0, with a port or without", listening_address);
pub const TOKEN: Kind<Token> =
    Kind { is_secret: true, ..kind("up to 1,024 bytes of text", |text| Token::new(text).ok()) };
pub const SCOPE: Kind<String> = kind("up to 48 letters, digits and -_.", scope);
pub const LOG_FILTER: Kind<EnvFilter> =
    kind("a level such as debug, or a list such as warn,farwin_server=debug", log_filter::parse);

fn parsed<T: FromStr>(text: &str) -> Option<T> {
    text.trim().parse().ok()
}

/// In decimal, or in hexadecimal after `0x`.
fn number<T: TryFrom<u32>>(text: &str) -> Option<T> {
    let hexadecimal = text.strip_prefix("0x").or(text.strip_prefix("0X"));
    hexadecimal.map_or(text.parse(), |digits| u32::from_str_radix(digits, 16)).ok()?.try_into().ok()
}

/// Items between commas or spaces, of which there is at least one.
fn list<T>(text: &str, item: fn(&str) -> Option<T>) -> Option<Vec<T>> {
    let items = text.split(|it: char| it == ',' || it.is_whitespace()).filter(|it| !it.is_empty());
    items.map(item).collect::<Option<Vec<_>>>().filter(|items| !items.is_empty())
}

fn rdma_port(text: &str) -> Option<(String, Option<u8>)> {
    match text.split_once([':', '/']) {
        Some((device, port)) => {
            Some((device.into(), Some((PORT.parse)(port)?))).filter(|_| !device.is_empty())
        }
        None => Some((text.into(), None)),
    }
}

fn port_range(text: &str) -> Option<RangeInclusive<u16>> {
    let (first, last) = text.split_once(['-', ':']).unwrap_or((text, text));
    Some(parsed(first).map(NonZero::get)?..=parsed(last)?).filter(|range| !range.is_empty())
}

fn switch(text: &str) -> Option<bool> {
    match &*text.to_lowercase() {
        "on" | "true" | "yes" | "1" => Some(true),
        "off" | "false" | "no" | "0" => Some(false),
        _ => None,
    }
}

fn transport(text: &str) -> Option<Option<TransportKind>> {
    let kinds = [TransportKind::Shm, TransportKind::Rdma, TransportKind::Tcp];
    let kind = kinds.into_iter().find(|kind| text.eq_ignore_ascii_case(&kind.to_string()));
    (kind.is_some() || text.eq_ignore_ascii_case("auto")).then_some(kind)
}

fn cpus(text: &str) -> Option<CpuSet> {
    let mut set = CpuSet::new();
    for part in text.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let (first, last) = (parsed(first)?, parsed(last)?);
        (first <= last && last < CpuSet::MAX_CPU)
            .then(|| (first..=last).for_each(|cpu| set.set(cpu)))?;
    }
    Some(set)
}

/// It becomes part of a socket's name, which has room for little more than 100 bytes.
fn scope(text: &str) -> Option<String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    (text.len() <= 48 && text.chars().all(is_plain)).then(|| text.to_lowercase())
}
