//! Shares out the CPUs that the launcher may use.

use std::collections::BTreeMap;
use std::fs;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

/// The CPUs of each rank, or nothing if there are too few for each to have its own.
pub fn shares(ranks: usize) -> Option<Vec<Vec<usize>>> {
    let allowed = sched_getaffinity(Pid::from_raw(0)).ok()?;
    let mut cores = BTreeMap::<_, Vec<_>>::new();
    for cpu in (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)) {
        let package = topology(cpu, "physical_package_id");
        let first_sibling = topology(cpu, "thread_siblings_list").unwrap_or(cpu);
        cores.entry((package, first_sibling)).or_default().push(cpu);
    }
    divide(&cores.into_values().collect::<Vec<_>>(), ranks)
}

/// The number that a file of the CPU's topology starts with.
fn topology(cpu: usize, file: &str) -> Option<usize> {
    let text = fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/topology/{file}"));
    text.ok()?.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

/// Gives out whole cores where they suffice, and otherwise their hardware threads.
fn divide(cores: &[Vec<usize>], ranks: usize) -> Option<Vec<Vec<usize>>> {
    let threads: Vec<_> = cores.iter().flatten().map(|&cpu| vec![cpu]).collect();
    let units = [cores, &threads].into_iter().find(|units| units.len() >= ranks)?;
    let start = |rank| rank * units.len() / ranks;
    Some((0..ranks).map(|rank| units[start(rank)..start(rank + 1)].concat()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn divide_three_cores(ranks: usize) -> Option<Vec<Vec<usize>>> {
        divide(&[vec![0, 3], vec![1, 4], vec![2, 5]], ranks)
    }

    #[test]
    fn no_core_is_split_while_there_is_one_for_each_rank() {
        assert_eq!(divide_three_cores(2).unwrap(), [vec![0, 3], vec![1, 4, 2, 5]]);
        assert_eq!(divide_three_cores(3).unwrap(), [[0, 3], [1, 4], [2, 5]]);
    }

    #[test]
    fn hardware_threads_are_shared_out_when_cores_are_too_few() {
        assert_eq!(divide_three_cores(4).unwrap(), [vec![0], vec![3, 1], vec![4], vec![2, 5]]);
    }

    #[test]
    fn more_ranks_than_cpus_get_no_shares() {
        assert_eq!(divide_three_cores(7), None);
    }
}
