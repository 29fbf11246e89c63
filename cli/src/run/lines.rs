//! Merges the output of many ranks so that no line holds bytes of two. It does no I/O and reads
//! no clock.
//!
//! An unfinished line is held back, unless it looks like a prompt or is too long to hold. Then
//! it is shown, and its rank has the *floor*: the others wait for the line to end. If that takes
//! too long, a newline is put in.

use std::time::Duration;

/// How much is held for one rank before the rank is made to wait.
pub const HOLD_BYTES: usize = 64 << 10;
/// How long an unfinished line is held back.
const PROMPT_DELAY: Duration = Duration::from_millis(100);
/// How long the others wait for the floor.
const FLOOR_TIMEOUT: Duration = Duration::from_secs(2);
/// C's stdio writes to a pipe in blocks of this size, which end anywhere and are no prompts.
const STDIO_BLOCK: usize = 4096;

#[derive(Default)]
pub struct Lines {
    sources: Vec<Source>,
    floor: Option<Floor>,
}

#[derive(Default)]
struct Source {
    held: Vec<u8>,
    /// How many of those bytes make whole lines.
    whole: usize,
    /// When the rest is to be shown even if it is still unfinished.
    due: Option<Duration>,
    ended: bool,
}

struct Floor {
    holder: usize,
    contested_since: Option<Duration>,
}

impl Lines {
    /// Sources are numbered from 0, in the order added.
    pub fn add_source(&mut self) {
        self.sources.push(Source::default());
    }

    pub fn has_room(&self, source: usize) -> bool {
        self.sources[source].held.len() < HOLD_BYTES
    }

    pub fn push(&mut self, source: usize, bytes: &[u8], now: Duration) {
        let source = &mut self.sources[source];
        if let Some(newline) = bytes.iter().rposition(|&byte| byte == b'\n') {
            source.whole = source.held.len() + newline + 1;
            source.due = None;
        }
        source.held.extend_from_slice(bytes);
        if source.whole < source.held.len() && !bytes.len().is_multiple_of(STDIO_BLOCK) {
            source.due.get_or_insert(now + PROMPT_DELAY);
        }
    }

    pub fn end(&mut self, source: usize) {
        self.sources[source].ended = true;
    }

    /// Whether the output so far ends in the middle of a line.
    pub fn is_mid_line(&self) -> bool {
        self.floor.is_some()
    }

    /// Appends what may be shown now to `out`, and says when time alone will release more.
    pub fn release(&mut self, now: Duration, out: &mut Vec<u8>) -> Option<Duration> {
        loop {
            if let Some(expiry) = self.serve_floor(now, out) {
                return expiry;
            }
            for source in &mut self.sources {
                out.extend(source.held.drain(..std::mem::take(&mut source.whole)));
            }
            match self.sources.iter().position(|source| source.is_ready(now)) {
                Some(holder) => self.floor = Some(Floor { holder, contested_since: None }),
                None => return self.next_due(),
            }
        }
    }

    /// Shows what the holder has. If it keeps the floor, returns when to look again.
    fn serve_floor(&mut self, now: Duration, out: &mut Vec<u8>) -> Option<Option<Duration>> {
        let floor = self.floor.as_mut()?;
        let holder = &mut self.sources[floor.holder];
        if holder.whole > 0 {
            out.extend(holder.held.drain(..std::mem::take(&mut holder.whole)));
            self.floor = None;
            return None;
        }
        out.append(&mut holder.held);
        holder.due = None;
        let patience = if holder.ended { Duration::ZERO } else { FLOOR_TIMEOUT };
        if !self.sources.iter().any(|source| source.is_ready(now)) {
            return Some(self.next_due());
        }
        let expiry = *floor.contested_since.get_or_insert(now) + patience;
        if now < expiry {
            return Some(Some(expiry));
        }
        out.push(b'\n');
        self.floor = None;
        None
    }

    fn next_due(&self) -> Option<Duration> {
        self.sources.iter().filter_map(|source| source.due).min()
    }
}

impl Source {
    fn is_ready(&self, now: Duration) -> bool {
        let is_overdue = self.due.is_some_and(|due| due <= now);
        let cannot_wait = self.ended || is_overdue || self.held.len() >= HOLD_BYTES;
        self.whole > 0 || (cannot_wait && !self.held.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Bench {
        lines: Lines,
        now: Duration,
        wake: Option<Duration>,
    }

    impl Bench {
        fn new() -> Self {
            let mut lines = Lines::default();
            lines.add_source();
            lines.add_source();
            Self { lines, now: Duration::ZERO, wake: None }
        }

        fn shown(&mut self) -> String {
            let mut out = Vec::new();
            self.wake = self.lines.release(self.now, &mut out);
            String::from_utf8(out).unwrap()
        }

        fn write(&mut self, source: usize, text: &str) -> String {
            self.lines.push(source, text.as_bytes(), self.now);
            self.shown()
        }

        fn end(&mut self, source: usize) -> String {
            self.lines.end(source);
            self.shown()
        }

        fn sleep(&mut self) -> String {
            self.now = self.wake.expect("nothing is due");
            self.shown()
        }
    }

    #[test]
    fn a_line_written_in_pieces_stays_whole() {
        let mut bench = Bench::new();
        assert_eq!(bench.write(0, "one\ntw"), "one\n");
        assert_eq!(bench.write(1, "other\n"), "other\n");
        assert_eq!(bench.write(0, "o\n"), "two\n");
        assert_eq!(bench.wake, None);
    }

    #[test]
    fn a_prompt_is_shown_and_others_wait_for_its_end() {
        let mut bench = Bench::new();
        assert_eq!(bench.write(0, "name? "), "");
        assert_eq!(bench.sleep(), "name? ");
        assert_eq!(bench.wake, None);
        assert_eq!(bench.write(1, "other\n"), "");
        assert_eq!(bench.write(0, "thanks\n"), "thanks\nother\n");
    }

    #[test]
    fn a_line_that_never_ends_holds_others_up_for_a_bounded_time() {
        let mut bench = Bench::new();
        bench.write(0, "working");
        bench.sleep();
        bench.write(1, "other\n");
        assert_eq!(bench.write(0, "."), ".");
        assert_eq!(bench.sleep(), "\nother\n");
        assert_eq!(bench.now, PROMPT_DELAY + FLOOR_TIMEOUT);
    }

    #[test]
    fn the_end_of_a_stdio_block_is_not_taken_for_a_prompt() {
        let mut bench = Bench::new();
        assert_eq!(bench.write(0, &format!("one\n{}", "x".repeat(STDIO_BLOCK - 4))), "one\n");
        assert_eq!(bench.wake, None);
    }

    #[test]
    fn a_line_too_long_to_hold_streams_while_others_wait() {
        let (mut bench, long) = (Bench::new(), "x".repeat(HOLD_BYTES));
        assert_eq!(bench.write(0, &long), long);
        assert_eq!(bench.write(1, &long), "");
        assert!(bench.lines.has_room(0) && !bench.lines.has_room(1));
        assert_eq!(bench.write(0, "\n"), format!("\n{long}"));
    }

    #[test]
    fn a_last_line_gets_a_newline_only_if_more_follows() {
        let mut bench = Bench::new();
        bench.write(0, "first");
        bench.write(1, "second");
        assert_eq!(bench.end(0), "first");
        assert_eq!(bench.end(1), "\nsecond");
    }
}
