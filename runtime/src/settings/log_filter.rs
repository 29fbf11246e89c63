//! The value of `FARWIN_LOG`. `EnvFilter` takes any word for a module's name, and logs nothing.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;

/// Those whose events reach the log. A filter may name any beginning of one.
const CRATES: [&str; 11] = [
    "farwin_core",
    "farwin_rdma",
    "farwin_server",
    "farwin_shm",
    "farwin_tcp",
    "mpi_abi",
    "axum",
    "h2",
    "hyper_util",
    "tonic",
    "tower",
];

/// A module that is not farwin's may be the program's own, if it has a level and is not alone.
pub fn parse(text: &str) -> Option<EnvFilter> {
    let text = text.to_lowercase().replace(' ', "").replace('-', "_");
    let (mut directives, mut concerns_farwin) = (Vec::new(), false);
    for directive in text.split(',').filter(|directive| !directive.is_empty()) {
        let (module, level) = match directive.rsplit_once('=') {
            Some((module, word)) => (module, level(word)?),
            None => match level(directive) {
                Some(level) => ("", level),
                None => is_known(directive).then_some((directive, LevelFilter::TRACE))?,
            },
        };
        if module.starts_with("farwin") && !is_known(module) {
            return None;
        }
        concerns_farwin |= is_known(module);
        directives.push(format!("{module}={level}").trim_start_matches('=').to_owned());
    }
    EnvFilter::builder().parse(directives.join(",")).ok().filter(|_| concerns_farwin)
}

fn is_known(module: &str) -> bool {
    let first = module.split([':', '[']).next().unwrap_or_default();
    CRATES.iter().any(|known| known.starts_with(first))
}

/// Takes the names that syslog, Python and UCX have too.
fn level(word: &str) -> Option<LevelFilter> {
    match word {
        "none" | "quiet" | "no" | "false" => Some(LevelFilter::OFF),
        "err" | "critical" | "fatal" => Some(LevelFilter::ERROR),
        "warning" | "warnings" => Some(LevelFilter::WARN),
        "notice" | "on" | "yes" | "true" => Some(LevelFilter::INFO),
        "verbose" => Some(LevelFilter::DEBUG),
        "all" => Some(LevelFilter::TRACE),
        _ => word.parse().ok(),
    }
}
