//! The hints of an allocation.

use crate::Hints;

/// A cache line, so that allocations never share one.
pub const MIN_ALIGNMENT: usize = 64;
pub const ALIGNMENT_HINT: &str = "mpi_minimum_memory_alignment";
pub const POOL_HINT: &str = "mpool_hints";
const DEFAULT_HUGE_PAGE: usize = 2 << 20;

/// How memory is to be allocated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AllocOptions {
    /// A power of two.
    pub alignment: usize,
    /// The size of huge page to try for.
    pub huge_page: Option<usize>,
}

impl Default for AllocOptions {
    fn default() -> Self {
        Self { alignment: MIN_ALIGNMENT, huge_page: None }
    }
}

impl AllocOptions {
    /// Reads `mpi_minimum_memory_alignment` and `mpool_hints`, and skips what is not understood.
    pub fn from_hints(hints: &Hints) -> Self {
        let alignment = hints.read_standard(ALIGNMENT_HINT, "a power of two", |text| {
            text.parse().ok().filter(|alignment: &usize| alignment.is_power_of_two())
        });
        let huge_page = hints.read_standard(POOL_HINT, "anything", |text| Some(huge_page(text)));
        Self {
            alignment: alignment.unwrap_or(0).max(MIN_ALIGNMENT),
            huge_page: huge_page.flatten(),
        }
    }

    /// `hints`, asking for at least `alignment`.
    pub fn aligned_to(hints: &Hints, alignment: usize) -> Hints {
        match Self::from_hints(hints).alignment < alignment {
            true => hints.clone().with(ALIGNMENT_HINT, alignment),
            false => hints.clone(),
        }
    }
}

fn huge_page(mpool_hints: &str) -> Option<usize> {
    let value = |wanted: &str| {
        let mut pairs = mpool_hints.split(',').filter_map(|pair| pair.split_once('='));
        pairs.find_map(|(key, value)| (key.trim() == wanted).then_some(value.trim()))
    };
    let by_pool = (value("mpool") == Some("hugepage")).then_some(DEFAULT_HUGE_PAGE);
    let size = value("page_size").and_then(page_size).or(by_pool)?;
    (size > rustix::param::page_size()).then_some(size)
}

/// Pages come in powers of two, so `2M`, `2MB` and `2MiB` all mean the same.
fn page_size(text: &str) -> Option<usize> {
    let digits = text.trim_end_matches(|c: char| !c.is_ascii_digit());
    let shift = match text[digits.len()..].trim().trim_end_matches(['i', 'b']) {
        "" => 0,
        "k" => 10,
        "m" => 20,
        "g" => 30,
        _ => return None,
    };
    digits.parse::<usize>().ok()?.checked_mul(1 << shift).filter(|size| size.is_power_of_two())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mpool_hints_are_read_as_people_type_them_and_never_fail() {
        for (text, expected) in [
            ("page_size=2M", Some(2 << 20)),
            (" Page_Size = 2 MiB , mpool=hugepage", Some(2 << 20)),
            ("mpool=hugepage,page_size=1gb", Some(1 << 30)),
            ("page_size=2097152", Some(2 << 20)),
            ("mpool=hugepage", Some(2 << 20)),
            ("page_size=4k", None),
            ("page_size=3M", None),
            ("page_size=99999999999999999G", None),
            ("=,,é", None),
        ] {
            let options = AllocOptions::from_hints(&Hints::new().with("mpool_hints", text));
            assert_eq!(options.huge_page, expected, "{text}");
        }
    }
}
