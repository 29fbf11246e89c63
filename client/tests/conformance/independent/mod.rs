//! Named windows between processes that are in no job.
//!
//! A test starts this program again to play its scenario with the variables of one [`Way`], and that
//! may start it again for other [parts](parts). An owner in the same process is reached as any other is.

/// Makes a module of tests for each scenario: one for each way.
macro_rules! every_way {
    ($($scenario:ident,)+) => {$(
        mod $scenario {
            one_way!(mapped, Mapped, super::$scenario);
            one_way!(across, Across, super::$scenario);
            one_way!(through_rings, Rings, super::$scenario);
            one_way!(on_tcp, Tcp, super::$scenario);
            one_way!(
                #[ignore = "needs an RDMA device: run it under rig/rxe"]
                on_rdma, Rdma, super::$scenario
            );
        }
    )+};
}

macro_rules! one_way {
    ($(#[$attribute:meta])* $test:ident, $way:ident, $scenario:expr) => {
        #[test]
        $(#[$attribute])*
        fn $test() {
            $crate::independent::Way::$way.run(test_name!($test), $scenario);
        }
    };
}

mod batches;
mod crowd;
mod finding;
mod locking;
mod parts;
mod troubles;

use std::env;
use std::time::Duration;

use farwin::{Blocks, Reach, Region, Remote, Result, Sizes, Transfer, TransferOptions};
use farwin_testkit::{TIME_LIMIT, command, run_within};

use crate::harness::is_emulated;

const PART: &str = "CONFORMANCE_PART";
const PLAINLY: TransferOptions<'_> = TransferOptions { timeout: None, notify: None };
/// For a wait that is expected not to end.
const A_MOMENT: Duration = Duration::from_millis(50);

/// How batches move.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    Mapped,
    Across,
    Rings,
    Tcp,
    Rdma,
}

impl Way {
    fn run(self, path: &str, scenario: fn(Self) -> Result<()>) {
        match env::var(PART).as_deref() {
            Ok("scenario") => scenario(self).unwrap(),
            Ok(part) => parts::play(part, self).unwrap(),
            Err(_) => {
                let mut again = command(env::current_exe().unwrap());
                let name = path.split_once("::").unwrap().1;
                again.args([name, "--exact", "--include-ignored", "--nocapture"]);
                // Names are found on the whole host, where other tests use the same.
                again.env(PART, "scenario").env("FARWIN_SCOPE", fastrand::u64(..).to_string());
                match self {
                    Self::Mapped | Self::Across => &mut again,
                    Self::Rings => again.env("FARWIN_CROSS_MEMORY", "off"),
                    Self::Tcp => again.env("FARWIN_TRANSPORT", "tcp"),
                    Self::Rdma => {
                        again.env("FARWIN_TRANSPORT", "rdma").env("CONFORMANCE_EMULATED", "1")
                    }
                };
                let ended =
                    run_within(&mut again, TIME_LIMIT + 2 * crowd::length().unwrap_or_default())
                        .succeeded();
                assert!(ended.stdout.contains("1 passed"), "{}", ended.stdout);
                eprint!("{}", ended.stderr);
            }
        }
    }

    /// The memory of a window, which starts as zeros.
    fn memory(self, len: usize) -> Region<u8> {
        if self == Self::Mapped {
            farwin::empty(len).unwrap()
        } else {
            farwin::register(vec![0; len])
        }
    }

    /// Opens a window of this process or of one that it has started, which any system lets it reach.
    fn open(self, ticket: &str) -> Result<Remote> {
        let remote = farwin::open(ticket)?;
        let expected = match self {
            Self::Mapped => ("shm", Reach::Mapped),
            Self::Across => ("shm", Reach::CrossMemory),
            Self::Rings => ("shm", Reach::Link),
            Self::Tcp => ("tcp", Reach::Link),
            Self::Rdma => ("rdma", Reach::Link),
        };
        assert_eq!((&*remote.transport().to_string(), remote.reach()), expected);
        Ok(remote)
    }

    /// Whether a put or a get needs nothing of the owner's processor.
    fn is_one_sided(self) -> bool {
        !matches!(self, Self::Rings | Self::Tcp)
    }
}

/// More than a link takes at once, except under emulation.
fn large() -> usize {
    if is_emulated() { 2 << 20 } else { 24 << 20 }
}

fn whole(local: &Region<u8>) -> Blocks<'static> {
    Blocks { local: &[0], remote: &[0], sizes: Sizes::Same(local.span().len as u64) }
}

/// Starts to put all of `local` at the start of the window.
fn put(remote: &Remote, local: &Region<u8>) -> Result<Transfer> {
    remote.put_blocks(local, whole(local), PLAINLY)
}

fn get(remote: &Remote, len: usize) -> Result<Vec<u8>> {
    let mut local = farwin::register(vec![0xee; len]);
    remote.get_blocks(&local, whole(&local), PLAINLY)?.wait()?;
    Ok(local.get_mut().expect("a transfer that has ended lets go").to_vec())
}

/// All of a region, at the speed of a plain copy.
fn contents(region: &Region<u8>) -> Vec<u8> {
    // SAFETY: the scenarios look only while nothing writes.
    unsafe { region.local().as_slice() }.to_vec()
}

fn descriptors() -> usize {
    std::fs::read_dir("/proc/self/fd").unwrap().count()
}
