//! Lengths of time, as people type them in hints and settings.

use std::time::Duration;

/// Keeps a deadline within what a clock can hold.
pub const LONGEST: Duration = Duration::from_secs(u32::MAX as u64);

/// What [`timeout`] accepts, in words.
pub const TIMEOUT_SYNTAX: &str = "a time such as 30, 500ms, 1.5s or 2min, or off";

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
