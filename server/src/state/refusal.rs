//! Why a rank's stream is ended against its will.

use farwin_proto::PROTOCOL_VERSION;

/// A refusal travels in a header, so it cannot list every rank of a large job.
const LISTED_RANGES: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error(
        "the rank speaks protocol version {0} and the coordinator version {PROTOCOL_VERSION}; \
         use the same release of farwin for both"
    )]
    Version(u32),
    #[error("{0}")]
    Invalid(String),
    #[error(
        "rank {rank} is already taken by process {pid}; give each process its own rank, and each \
         job its own name in FARWIN_JOB"
    )]
    Taken { rank: u32, pid: u32 },
    #[error(
        "several jobs that were started by hand are forming, and nothing tells which this rank \
         belongs to; give each job its own name in FARWIN_JOB"
    )]
    Ambiguous,
    #[error("{0}")]
    Limit(String),
    #[error("rank {0} was gone before every rank had joined")]
    Gone(u32),
    #[error("rank {0} has exited, so the job cannot start")]
    Ended(u32),
    #[error("the other ranks have given up on this one")]
    Expelled,
    #[error("{} never arrived", name_ranks(.0))]
    NeverArrived(Vec<u32>),
}

/// Words for ascending ranks, such as "ranks 1, 4-7".
fn name_ranks(ranks: &[u32]) -> String {
    let mut ranges = ranks.chunk_by(|rank, next| rank + 1 == *next);
    let listed: Vec<_> = (ranges.by_ref().take(LISTED_RANGES))
        .map(|range| match range {
            [first, .., last] => format!("{first}-{last}"),
            _ => range[0].to_string(),
        })
        .collect();
    let noun = if ranks.len() == 1 { "rank" } else { "ranks" };
    match ranges.map(<[u32]>::len).sum() {
        0_usize => format!("{noun} {}", listed.join(", ")),
        more => format!("{noun} {} and {more} more", listed.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_are_named_in_ranges_and_at_bounded_length() {
        assert_eq!(name_ranks(&[3]), "rank 3");
        assert_eq!(name_ranks(&[1, 4, 5, 6, 7, 9]), "ranks 1, 4-7, 9");
        let every_other: Vec<_> = (0..1000).map(|n| 2 * n).collect();
        assert!(name_ranks(&every_other).ends_with("28, 30 and 984 more"));
    }
}
