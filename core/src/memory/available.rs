//! How much more memory this process can have without meeting the out-of-memory killer.

use std::fs::read_to_string;
use std::path::Path;

/// The least of what the system and each enclosing cgroup have left.
pub(super) fn available_bytes() -> u64 {
    available_under(Path::new("/proc"), Path::new("/sys/fs/cgroup"))
}

fn available_under(proc: &Path, cgroups: &Path) -> u64 {
    let meminfo = read_to_string(proc.join("meminfo")).unwrap_or_default();
    let system = field(&meminfo, "MemAvailable:")
        .map(|kib| (kib + field(&meminfo, "SwapFree:").unwrap_or(0)) * 1024);
    let memberships = read_to_string(proc.join("self/cgroup")).unwrap_or_default();
    let limits = memberships.lines().filter_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let (root, files) = match controllers {
            "" => (cgroups.to_owned(), &V2),
            "memory" => (cgroups.join("memory"), &V1),
            _ => return None,
        };
        let ancestors = Path::new(path.trim_start_matches('/')).ancestors();
        ancestors.filter_map(|group| files.headroom(&root.join(group))).min()
    });
    limits.chain(system).min().unwrap_or(u64::MAX)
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
        let available = || available_under(root.path(), &root.path().join("cg"));
        write("meminfo", "MemTotal: 99 kB\nMemAvailable:   8 kB\nSwapFree: 2 kB\n");
        write("self/cgroup", "4:memory:/old\n0::/outer/inner\n");
        write("cg/outer/inner/memory.max", "max\n");
        assert_eq!(available(), 10240);
        write("cg/outer/memory.max", "5000\n");
        write("cg/outer/memory.current", "3000\n");
        write("cg/outer/memory.stat", "anon 1\ninactive_file 700\nactive_file 300\n");
        assert_eq!(available(), 3000);
        write("cg/memory/old/memory.limit_in_bytes", "900\n");
        write("cg/memory/old/memory.usage_in_bytes", "100\n");
        assert_eq!(available(), 800);
    }
}
