//! How much more memory this process can have without meeting the out-of-memory killer.
//!
//! The kernel counts a memfd's pages only once they are touched. The rest are found in `/proc`, which
//! needs nothing of a neighbour, even one that is stopped.

use std::fs::{self, read_to_string};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustc_hash::FxHashSet;

use super::chunk;

/// A process that has less untouched than this does not look at its neighbours, who may be many.
const NEGLIGIBLE: u64 = 64 << 20;

/// What one process has allocated and not touched.
struct Claim {
    /// The text of its `cgroup` file.
    memberships: String,
    bytes: u64,
}

/// The least that the system and each enclosing cgroup would have left, if this process and
/// `neighbours` touched all their chunks.
pub fn headroom(neighbours: &[u32]) -> i128 {
    let (proc, mut seen) = (Path::new("/proc"), FxHashSet::default());
    let mut claims = vec![Claim::of(&proc.join("self"), &mut seen)];
    if claims[0].bytes >= NEGLIGIBLE {
        claims.extend(neighbours.iter().map(|id| Claim::of(&proc.join(id.to_string()), &mut seen)));
    }
    headroom_under(proc, Path::new("/sys/fs/cgroup"), &claims)
}

/// The first claim is this process's.
fn headroom_under(proc: &Path, cgroups: &Path, claims: &[Claim]) -> i128 {
    let left = |available: u64, is_inside: &dyn Fn(&Claim) -> bool| {
        let claimed = claims.iter().filter(|claim| is_inside(claim));
        i128::from(available) - claimed.map(|claim| i128::from(claim.bytes)).sum::<i128>()
    };
    let system = system_headroom(proc).map(|available| left(available, &|_| true));
    let limits = claims[0].groups().filter_map(|(controllers, own)| {
        let (root, files) = match controllers {
            "" => (cgroups.to_owned(), &V2),
            "memory" => (cgroups.join("memory"), &V1),
            _ => return None,
        };
        let left_in = |group: &Path| {
            let is_inside = |claim: &Claim| {
                claim
                    .groups()
                    .any(|(theirs, path)| theirs == controllers && path.starts_with(group))
            };
            Some(left(files.headroom(&root.join(group))?, &is_inside))
        };
        own.ancestors().filter_map(left_in).min()
    });
    limits.chain(system).min().unwrap_or(u64::MAX.into())
}

fn system_headroom(proc: &Path) -> Option<u64> {
    let meminfo = read_to_string(proc.join("meminfo")).ok()?;
    let kib = |name| field(&meminfo, name);
    let mut left = kib("MemAvailable:")? + kib("SwapFree:").unwrap_or(0);
    // Where nothing may be overcommitted, a page past the limit is a SIGBUS.
    if read_to_string(proc.join("sys/vm/overcommit_memory")).is_ok_and(|mode| mode.trim() == "2") {
        left = left.min(kib("CommitLimit:")?.saturating_sub(kib("Committed_AS:")?));
    }
    Some(left * 1024)
}

impl Claim {
    /// `seen` has the inodes that are counted already: a chunk is open twice while it is lent.
    fn of(process: &Path, seen: &mut FxHashSet<u64>) -> Self {
        let target = format!("/memfd:{} (deleted)", chunk::NAME);
        let links = fs::read_dir(process.join("fd")).into_iter().flatten().flatten();
        let chunks = links
            .map(|link| link.path())
            .filter(|link| fs::read_link(link).is_ok_and(|file| file.as_os_str() == &*target))
            .filter_map(|link| fs::metadata(link).ok().filter(|chunk| seen.insert(chunk.ino())));
        let untouched = chunks.map(|chunk| chunk.len().saturating_sub(chunk.blocks() * 512));
        Self {
            bytes: untouched.fold(0, u64::saturating_add),
            memberships: read_to_string(process.join("cgroup")).unwrap_or_default(),
        }
    }

    /// The controllers of each hierarchy, and the process's group in it.
    fn groups(&self) -> impl Iterator<Item = (&str, &Path)> {
        self.memberships.lines().filter_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            Some((controllers, Path::new(path.trim_start_matches('/'))))
        })
    }
}

struct CgroupFiles {
    limit: &'static str,
    usage: &'static str,
    /// Fields of `memory.stat` for the page cache, which counts as used but gives way.
    cache: [&'static str; 2],
}

const V2: CgroupFiles = CgroupFiles {
    limit: "memory.max",
    usage: "memory.current",
    cache: ["active_file", "inactive_file"],
};
const V1: CgroupFiles = CgroupFiles {
    limit: "memory.limit_in_bytes",
    usage: "memory.usage_in_bytes",
    cache: ["total_active_file", "total_inactive_file"],
};

impl CgroupFiles {
    fn headroom(&self, group: &Path) -> Option<u64> {
        let number = |file| read_to_string(group.join(file)).ok()?.trim().parse::<u64>().ok();
        let (limit, usage) = (number(self.limit)?, number(self.usage)?);
        let stat = read_to_string(group.join("memory.stat")).unwrap_or_default();
        let cache: u64 = self.cache.iter().filter_map(|name| field(&stat, name)).sum();
        Some(limit.saturating_sub(usage.saturating_sub(cache)))
    }
}

fn field(table: &str, name: &str) -> Option<u64> {
    let mut rows = table.lines().map(str::split_whitespace);
    rows.find_map(|mut row| (row.next() == Some(name)).then(|| row.next()?.parse().ok()))?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_of_the_system_and_the_cgroups_binds() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        };
        let claim = |groups: &str, bytes| Claim { memberships: groups.into(), bytes };
        let own = |bytes| claim("4:memory:/old\n0::/outer/inner\n", bytes);
        let left = |claims: &[Claim]| headroom_under(root.path(), &root.path().join("cg"), claims);
        let available = || left(&[own(0)]);
        write("meminfo", "MemTotal: 99 kB\nMemAvailable:   8 kB\nSwapFree: 2 kB\n");
        write("cg/outer/inner/memory.max", "max\n");
        assert_eq!(available(), 10240);
        write("cg/outer/memory.max", "5000\n");
        write("cg/outer/memory.current", "3000\n");
        write("cg/outer/memory.stat", "anon 1\ninactive_file 700\nactive_file 300\n");
        assert_eq!(available(), 3000);
        let [inside, outside] = ["0::/outer/other\n", "0::/outermost\n"];
        assert_eq!(left(&[own(100), claim(inside, 20), claim(outside, 5000)]), 2880);
        assert_eq!(left(&[own(100), claim(outside, 11_000)]), -860);
        write("cg/memory/old/memory.limit_in_bytes", "900\n");
        write("cg/memory/old/memory.usage_in_bytes", "100\n");
        assert_eq!(available(), 800);
        write("sys/vm/overcommit_memory", "2\n");
        write("meminfo", "MemAvailable: 8 kB\nCommitLimit: 7 kB\nCommitted_AS: 7 kB\n");
        assert_eq!(available(), 0);
    }
}
