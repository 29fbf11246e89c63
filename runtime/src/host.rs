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
    if let Some(launcher) = common_ancestor(std::process::id(), neighbours).and_then(pid) {
        // Without Yama it fails, and is not needed.
        let _ = set_ptracer(PTracer::ProcessID(launcher));
    }
}

/// The nearest. Every rank of a host asks this about every other, so each line is followed only as far as needed.
fn common_ancestor(process: u32, others: &[u32]) -> Option<u32> {
    let own = Vec::from_iter(ancestors(process));
    let meeting =
        |&other: &u32| ancestors(other).find_map(|it| own.iter().position(|&at| at == it));
    let furthest = others.iter().try_fold(0, |most, other| Some(meeting(other)?.max(most)))?;
    own.get(furthest).copied()
}

/// The nearest first, without the first process, from which all descend.
fn ancestors(mut process: u32) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
        process =
            status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()?;
        Some(process).filter(|&it| it > 1)
    })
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
        let found = Vec::from_iter(ancestors(child.id()));
        assert!(found[0] == std::process::id() && !found.contains(&1), "{found:?}");
        child.wait().unwrap();
    }

    #[test]
    fn the_common_ancestor_is_the_nearest_from_which_all_descend() {
        let spawn = || Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let (mut children, me) = ([spawn(), spawn()], std::process::id());
        let [first, second] = [children[0].id(), children[1].id()];
        assert_eq!(common_ancestor(first, &[first, second]), Some(me));
        assert_eq!(common_ancestor(first, &[me, second]), ancestors(me).next());
        assert_eq!(common_ancestor(first, &[second, 1]), None);
        children.iter_mut().for_each(|child| _ = child.wait().unwrap());
    }
}
