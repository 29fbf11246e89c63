//! The kinds of value that settings have, as people type them.

use std::num::NonZero;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use farwin_engine::time;
use farwin_engine::transport::TransportKind;
use farwin_proto::Token;
use rustix::thread::CpuSet;
use tracing_subscriber::EnvFilter;

use super::log_filter;
use crate::address::Address;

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
pub const SWITCH: Kind<bool> = kind("on or off", switch);
pub const TIMEOUT: Kind<Option<Duration>> = kind(time::TIMEOUT_SYNTAX, time::timeout);
pub const TRANSPORT: Kind<Option<TransportKind>> = kind("auto, shm, tcp or rdma", transport);
pub const CPUS: Kind<CpuSet> = kind("a list of CPUs such as 0,1 or 4-7", cpus);
pub const ADDRESS: Kind<String> =
    kind("HOST:PORT or [IPV6]:PORT, after https:// for TLS", |text| {
        Address::parse(text).ok().and(parsed(text))
    });
pub const TOKEN: Kind<Token> =
    Kind { is_secret: true, ..kind("up to 1,024 bytes of text", |text| Token::new(text).ok()) };
pub const SCOPE: Kind<String> = kind("up to 48 letters, digits and -_.", scope);
pub const LOG_FILTER: Kind<EnvFilter> =
    kind("a level such as debug, or a list such as warn,farwin_server=debug", log_filter::parse);

fn parsed<T: FromStr>(text: &str) -> Option<T> {
    text.trim().parse().ok()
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
