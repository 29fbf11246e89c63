//! How long the engine waits, on which clock, and lengths of time as people type them.

use std::time::{Duration, Instant};

/// Keeps a deadline within what a clock can hold.
pub const LONGEST: Duration = Duration::from_secs(u32::MAX as u64);

/// What [`timeout`] accepts, in words.
pub const TIMEOUT_SYNTAX: &str = "a time such as 30, 500ms, 1.5s or 2min, or off";

/// By default, a host that has answered on no path for this long is lost.
pub const HOST_TIMEOUT: Duration = Duration::from_secs(120);
/// By default, a process that has said nothing for this long is named on standard error.
pub const LONG_PAUSE: Duration = Duration::from_secs(10);

/// Stands in for the system's clock and scheduler, so that one process can run many ranks in an
/// order that a seed decides.
pub trait VirtualClock: Send + Sync {
    fn now(&self) -> Instant;

    /// Lets other ranks run until this one's transports have work, or until `until`.
    fn sleep(&self, until: Instant);
}

/// How long a silent process is waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patience {
    /// Until it ends, or its host has been silent for [`HOST_TIMEOUT`].
    WhileHostAnswers,
    /// For this long, whatever its host does.
    Timeout(Duration),
    /// For ever, and it is not asked for heartbeats.
    Unlimited,
}

impl Patience {
    /// The limit that holds even if the host answers.
    pub fn timeout(self) -> Option<Duration> {
        match self {
            Self::Timeout(timeout) => Some(timeout),
            Self::WhileHostAnswers | Self::Unlimited => None,
        }
    }
}

/// A length of time that is not zero. A bare number is seconds.
pub fn duration(text: &str) -> Option<Duration> {
    let count = text.trim_end_matches(char::is_alphabetic);
    let unit = match &*text[count.len()..].to_lowercase() {
        "ms" => 0.001,
        "" | "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
        "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
        "h" | "hour" | "hours" => 3600.0,
        _ => return None,
    };
    let seconds = unit * count.trim().parse::<f64>().ok()?;
    (seconds > 0.0).then(|| Duration::from_secs_f64(seconds.min(LONGEST.as_secs_f64())))
}

/// A length of time, or the lack of a limit.
pub fn timeout(text: &str) -> Option<Option<Duration>> {
    match &*text.to_lowercase() {
        "off" | "none" | "never" | "0" => Some(None),
        _ => duration(text).map(Some),
    }
}
