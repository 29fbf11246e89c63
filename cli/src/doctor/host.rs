//! What the kernel and libibverbs say of this host.

use std::fs;
use std::path::Path;

use farwin_rdma::DeviceSurvey;
use nix::ifaddrs::getifaddrs;
use nix::net::if_::InterfaceFlags;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

use super::network::{Choice, choices};

const DEVICES: &str = "/sys/class/infiniband";
const HUGE_PAGES: &str = "/sys/kernel/mm/hugepages";

pub struct Host {
    /// Or why libibverbs cannot be asked.
    pub devices: farwin::Result<Vec<DeviceSurvey>>,
    /// The kernel may have devices that libibverbs does not show.
    pub kernel_devices: Vec<String>,
    pub has_device_files: bool,
    pub has_loopback: bool,
    pub choices: Vec<Choice>,
    pub locked_memory: LockedMemory,
    pub huge_pages: Vec<HugePages>,
    /// The kernel's policy on transparent huge pages for the kind of memory that farwin allocates.
    pub transparent_huge_pages: Option<String>,
}

/// In bytes. `None` is no limit.
pub struct LockedMemory {
    pub limit: Option<u64>,
    pub hard_limit: Option<u64>,
    pub is_exempt: bool,
}

/// The reserved pages of one size.
pub struct HugePages {
    pub size: u64,
    pub total: u64,
    pub free: u64,
}

impl Host {
    pub fn examine() -> Self {
        let policy = read("/sys/kernel/mm/transparent_hugepage/shmem_enabled");
        let chosen = |policy: String| Some(policy.split(['[', ']']).nth(1)?.to_owned());
        let mut huge_pages: Vec<_> = names_in(HUGE_PAGES).iter().flat_map(HugePages::of).collect();
        huge_pages.sort_by_key(|pages| pages.size);
        Self {
            devices: farwin_rdma::survey(),
            kernel_devices: names_in(DEVICES),
            has_device_files: names_in("/dev/infiniband").iter().any(|it| it.starts_with("uverbs")),
            has_loopback: has_loopback(),
            choices: choices(),
            locked_memory: LockedMemory::of_this_process(),
            huge_pages,
            transparent_huge_pages: policy.and_then(chosen),
        }
    }
}

/// The network interface under a RoCE port.
pub fn interface_of(device: &str, port: u8) -> Option<String> {
    // A port that is down has no GID, but a soft-RoCE device still names its parent.
    read(format!("{DEVICES}/{device}/ports/{port}/gid_attrs/ndevs/0"))
        .or_else(|| read(format!("{DEVICES}/{device}/parent")))
        .or_else(|| {
            let interfaces = names_in(format!("{DEVICES}/{device}/device/net"));
            interfaces.into_iter().nth(usize::from(port) - 1)
        })
}

fn has_loopback() -> bool {
    let working = InterfaceFlags::IFF_LOOPBACK | InterfaceFlags::IFF_UP;
    // Some sandboxes forbid the listing.
    getifaddrs().map_or(true, |mut all| all.any(|interface| interface.flags.contains(working)))
}

impl LockedMemory {
    fn of_this_process() -> Self {
        const CAP_IPC_LOCK: u64 = 1 << 14;
        let (soft, hard) = getrlimit(Resource::RLIMIT_MEMLOCK).unwrap_or_default();
        let [limit, hard_limit] = [soft, hard].map(|it| (it != RLIM_INFINITY).then_some(it));
        // Being root is not enough, as in a container.
        let status = read("/proc/self/status").unwrap_or_default();
        let capabilities = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
        let capabilities = capabilities.and_then(|hex| u64::from_str_radix(hex.trim(), 16).ok());
        Self { limit, hard_limit, is_exempt: capabilities.unwrap_or(0) & CAP_IPC_LOCK != 0 }
    }
}

impl HugePages {
    fn of(folder: impl AsRef<str>) -> Option<Self> {
        let folder = folder.as_ref();
        let kib: u64 = folder.strip_prefix("hugepages-")?.strip_suffix("kB")?.parse().ok()?;
        let count = |file| read(format!("{HUGE_PAGES}/{folder}/{file}"))?.parse().ok();
        Some(Self {
            size: kib << 10,
            total: count("nr_hugepages")?,
            free: count("free_hugepages")?,
        })
    }
}

fn read(path: impl AsRef<Path>) -> Option<String> {
    fs::read_to_string(path).ok().map(|text| text.trim().to_owned())
}

fn names_in(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.map(|it| it.file_name().to_string_lossy().into()).collect();
    names.sort();
    names
}
