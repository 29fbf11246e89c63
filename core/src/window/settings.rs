//! The hints of a window, as they are in force.

use std::time::Duration;

use farwin_engine::memory::{ALIGNMENT_HINT, AllocOptions, POOL_HINT};
use farwin_engine::{Hints, Result, time};

const ORDERINGS: [&str; 4] = ["rar", "raw", "war", "waw"];
const ATOMICS_HINT: &str = "farwin_atomics";
const NONCONTIG_HINT: &str = "alloc_shared_noncontig";
const TIMEOUT_HINT: &str = "farwin_timeout";

/// The hints that can change. All but the timeout are promises by the program: farwin records them,
/// and is as fast without them.
#[derive(Clone)]
pub(crate) struct Promises {
    no_locks: bool,
    accumulate_ordering: String,
    accumulate_ops: &'static str,
    same_size: bool,
    same_disp_unit: bool,
    pub timeout: Option<Duration>,
}

/// What is decided when the window is made.
#[derive(Clone, Copy, Default)]
pub(crate) struct Layout {
    pub allocation: AllocOptions,
    pub noncontiguous: bool,
    pub nic_atomics: bool,
}

impl Default for Promises {
    fn default() -> Self {
        Self {
            no_locks: false,
            accumulate_ordering: ORDERINGS.join(","),
            accumulate_ops: "same_op_no_op",
            same_size: false,
            same_disp_unit: false,
            timeout: None,
        }
    }
}

impl Promises {
    pub fn updated(&self, hints: &Hints) -> Result<Self> {
        let ordering = hints.read_standard(
            "accumulate_ordering",
            "none, or a list from rar, raw, war and waw",
            |text| {
                let listed: Vec<_> = text.split(',').map(str::trim).collect();
                let known: Vec<_> =
                    ORDERINGS.into_iter().filter(|ordering| listed.contains(ordering)).collect();
                match text {
                    "none" | "" => Some("none".to_owned()),
                    _ => listed
                        .iter()
                        .all(|ordering| known.contains(ordering))
                        .then(|| known.join(",")),
                }
            },
        );
        let ops = hints.read_standard("accumulate_ops", "same_op or same_op_no_op", |text| {
            ["same_op", "same_op_no_op"].into_iter().find(|known| *known == text)
        });
        Ok(Self {
            no_locks: flag(hints, "no_locks").unwrap_or(self.no_locks),
            accumulate_ordering: ordering.unwrap_or_else(|| self.accumulate_ordering.clone()),
            accumulate_ops: ops.unwrap_or(self.accumulate_ops),
            same_size: flag(hints, "same_size").unwrap_or(self.same_size),
            same_disp_unit: flag(hints, "same_disp_unit").unwrap_or(self.same_disp_unit),
            timeout: hints
                .read(TIMEOUT_HINT, time::TIMEOUT_SYNTAX, time::timeout)?
                .unwrap_or(self.timeout),
        })
    }

    pub fn describe(&self, layout: Layout) -> Hints {
        let pages =
            layout.allocation.huge_page.map(|size| (POOL_HINT, format!("page_size={size}")));
        Hints::from_iter(pages)
            .with("no_locks", self.no_locks)
            .with("accumulate_ordering", &self.accumulate_ordering)
            .with("accumulate_ops", self.accumulate_ops)
            .with("mpi_accumulate_granularity", 0)
            .with("same_size", self.same_size)
            .with("same_disp_unit", self.same_disp_unit)
            .with(NONCONTIG_HINT, layout.noncontiguous)
            .with(ALIGNMENT_HINT, layout.allocation.alignment)
            .with(ATOMICS_HINT, if layout.nic_atomics { "nic" } else { "cpu" })
            .with(
                TIMEOUT_HINT,
                self.timeout.map_or("off".into(), |it| it.as_secs_f64().to_string()),
            )
    }
}

impl Layout {
    pub fn asked_by(hints: &Hints) -> Result<Self> {
        let nic_atomics = hints.read(ATOMICS_HINT, "cpu or nic", |text| match text {
            "cpu" => Some(false),
            "nic" => Some(true),
            _ => None,
        })?;
        Ok(Self {
            allocation: AllocOptions::from_hints(hints),
            noncontiguous: flag(hints, NONCONTIG_HINT).unwrap_or(false),
            nic_atomics: nic_atomics.unwrap_or(false),
        })
    }
}

fn flag(hints: &Hints, key: &str) -> Option<bool> {
    hints.read_standard(key, "true or false", |text| match text {
        "true" | ".true." | "t" | "yes" | "on" | "1" => Some(true),
        "false" | ".false." | "f" | "no" | "off" | "0" => Some(false),
        _ => None,
    })
}
