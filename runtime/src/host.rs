//! What a rank asks of its host, and finds out about the others there.

use std::fs;

use rustix::process::{PTracer, Pid, Resource, Rlimit, getrlimit, set_ptracer, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity};

/// Raises the soft limits on locked memory and descriptors to the hard ones.
pub fn raise_limits() {
    for resource in [Resource::Memlock, Resource::Nofile] {
        let Rlimit { maximum, .. } = getrlimit(resource);
        // A sandbox may forbid it, and the limit is then named when it is met.
        let _ = setrlimit(resource, Rlimit { current: maximum, maximum });
    }
}

/// Whether these processes, of which this is one, are more than the processors that they may use.
/// A launcher may have given each its own.
pub fn is_crowded(processes: &[u32]) -> bool {
    let Ok(mine) = sched_getaffinity(None) else { return processes.len() > 1 };
    // It is less than the affinity under a quota.
    let usable = std::thread::available_parallelism().map_or(1, usize::from);
    if processes.len() <= usable || usable < mine.count() as usize {
        return processes.len() > usable;
    }
    let theirs =
        Vec::from_iter(processes.iter().filter_map(|&it| sched_getaffinity(Some(pid(it)?)).ok()));
    let is_used = |&cpu: &usize| mine.is_set(cpu) || theirs.iter().any(|set| set.is_set(cpu));
    processes.len() > (0..CpuSet::MAX_CPU).filter(is_used).count()
}

/// Yama lets a process reach the memory of its descendants only, and ranks are siblings. This opens this
/// one to the descendants of the last ancestor that it shares with its `neighbours`, which is the launcher
/// as a rule, and to nobody else.
pub fn admit_neighbours(neighbours: &[u32]) {
    let mut shared = ancestors(std::process::id());
    for &neighbour in neighbours {
        let theirs = ancestors(neighbour);
        shared.retain(|ancestor| theirs.contains(ancestor));
    }
    if let Some(launcher) = shared.first().copied().and_then(pid) {
        // Without Yama it fails, and is not needed.
        let _ = set_ptracer(PTracer::ProcessID(launcher));
    }
}

/// The nearest first, without the first process, from which all descend.
fn ancestors(process: u32) -> Vec<u32> {
    let parent = |process: &u32| {
        let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
        status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
    };
    std::iter::successors(parent(&process), parent).take_while(|&it| it > 1).collect()
}

fn pid(process: u32) -> Option<Pid> {
    Pid::from_raw(process.try_into().ok()?)
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use rustix::thread::sched_setaffinity;

    use super::*;

    #[test]
    fn ranks_that_are_bound_are_crowded_only_if_they_share_a_processor() {
        let allowed = sched_getaffinity(None).unwrap();
        let cpus = Vec::from_iter((0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)));
        let bind = |process, cpu| {
            let mut only = CpuSet::new();
            only.set(cpu);
            sched_setaffinity(process, &only).unwrap();
        };
        let mut other = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let processes = [rustix::thread::gettid().as_raw_pid() as u32, other.id()];
        bind(None, cpus[0]);
        for &cpu in cpus.iter().take(2) {
            bind(pid(other.id()), cpu);
            assert_eq!(is_crowded(&processes), cpu == cpus[0]);
        }
        other.wait().unwrap();
    }

    #[test]
    fn a_process_descends_from_its_parent_and_never_from_the_first() {
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let found = ancestors(child.id());
        assert!(found[0] == std::process::id() && !found.contains(&1), "{found:?}");
        child.wait().unwrap();
    }
}
