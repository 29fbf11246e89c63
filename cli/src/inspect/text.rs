//! Figures, ranks and tables, for people.

use std::io::{self, Write};

use farwin_proto::introspection::{printable, word};
use farwin_proto::v1::{Rank, Transport, Window};
use tabwriter::TabWriter;

/// Prints rows, whose cells are parted by tabs, in columns under `heading`.
pub fn table(heading: &str, rows: impl IntoIterator<Item = String>) -> io::Result<()> {
    let mut table = TabWriter::new(io::stdout().lock()).padding(2);
    writeln!(table, "{heading}")?;
    rows.into_iter().try_for_each(|row| writeln!(table, "{row}"))?;
    table.flush()
}

/// Users' text, or a dash for none.
pub fn cell(text: &str) -> String {
    if text.is_empty() { "-".into() } else { printable(text) }
}

pub fn job_title(name: &str) -> String {
    if name.is_empty() { "(unnamed)".into() } else { printable(name) }
}

pub fn flavor(window: &Window) -> String {
    word(window.flavor().as_str_name(), "FLAVOR_")
}

pub fn liveness(rank: &Rank) -> String {
    word(rank.liveness().as_str_name(), "LIVENESS_")
}

pub fn transport(transport: Transport) -> String {
    match transport {
        Transport::Unspecified => "local".into(),
        _ => word(transport.as_str_name(), "TRANSPORT_"),
    }
}

pub fn bytes(bytes: u64) -> String {
    scaled(bytes as f64, 1024.0, [" B", " KiB", " MiB", " GiB", " TiB", " PiB"])
}

/// In at most five characters, such as `1.5k`.
pub fn count(count: f64) -> String {
    scaled(count, 1000.0, ["", "k", "M", "G", "T", "P"])
}

fn scaled(mut value: f64, step: f64, units: [&str; 6]) -> String {
    let mut unit = 0;
    while value >= step - 0.5 && unit + 1 < units.len() {
        (value, unit) = (value / step, unit + 1);
    }
    let decimals = usize::from(unit > 0 && value < 9.95);
    format!("{value:.decimals$}{}", units[unit])
}

pub fn duration(seconds: f64) -> String {
    match seconds as u64 {
        ..100 => format!("{seconds:.1} s"),
        whole @ ..6000 => format!("{} min", whole / 60),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}

/// Such as `1, 4-7`.
pub fn numbers(ranks: &[u32]) -> String {
    let range = |range: &[u32]| match range {
        [first, _, .., last] => format!("{first}-{last}"),
        _ => range.iter().map(u32::to_string).collect::<Vec<_>>().join(", "),
    };
    let ranges = ranks.chunk_by(|rank, next| rank.checked_add(1) == Some(*next));
    ranges.map(range).collect::<Vec<_>>().join(", ")
}

/// Such as `rank 3` or `ranks 1, 4-7`.
pub fn ranks(ranks: &[u32]) -> String {
    format!("{} {}", if ranks.len() == 1 { "rank" } else { "ranks" }, numbers(ranks))
}

pub fn guests(count: usize) -> String {
    if count == 1 { "a guest".into() } else { format!("{count} guests") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_stay_short_at_the_edges_of_their_units() {
        assert_eq!(
            [0, 1023, 1024, (1 << 20) - 1].map(bytes),
            ["0 B", "1023 B", "1.0 KiB", "1.0 MiB"]
        );
        assert_eq!([999.0, 999.7, 9960.0].map(count), ["999", "1.0k", "10k"]);
        assert_eq!(ranks(&[0, 1, 4, 5, 6, 9]), "ranks 0, 1, 4-6, 9");
    }
}
