//! Runs a scenario on each rank of a job.

use std::process::Command;
use std::time::Duration;
use std::{env, thread};

use farwin::{Job, Result, TransportKind};
use farwin_proto::Token;
use farwin_server::Coordinator;
use farwin_testkit::{Ended, TIME_LIMIT, command, run_within};

pub type Scenario = fn(Job) -> Result<()>;

const TOKEN: &str = "conformance";
const FINISHED: &str = "the scenario ran to its end";

/// Where the ranks are, and so which transports join them.
#[derive(Clone, Copy, PartialEq)]
pub enum Placement {
    Shm,
    ShmWithoutCrossMemory,
    Tcp,
    /// Two ranks on each pretended host, and no device.
    Mixed,
    /// A host for each rank, and no device.
    Apart,
    Rdma,
    RdmaWithTinyLimits,
    /// As `Mixed`, but every rank has a device.
    MixedAllWithRdma,
    /// As `Mixed`, but all ranks except 1 have a device, and its limits are tiny. Three ranks use
    /// all three transports.
    MixedWithRdma,
}

/// Makes a module of tests for each scenario: one for each placement.
macro_rules! everywhere {
    ($($scenario:ident: $ranks:expr,)+) => {$(
        mod $scenario {
            on!(on_shm, Shm, $ranks, super::$scenario);
            on!(on_shm_without_cross_memory, ShmWithoutCrossMemory, $ranks, super::$scenario);
            on!(on_tcp, Tcp, $ranks, super::$scenario);
            on!(on_mixed_hosts, Mixed, $ranks, super::$scenario);
            on!(device on_rdma, Rdma, $ranks, super::$scenario);
            on!(device on_rdma_and_mixed_hosts, MixedWithRdma, $ranks, super::$scenario);
        }
    )+};
}

/// Makes one test.
macro_rules! on {
    (device $($rest:tt)+) => {
        on!(#[ignore = "needs an RDMA device: run it under rig/rxe"] $($rest)+);
    };
    ($(#[$attribute:meta])* $test:ident, $placement:ident, $ranks:expr, $scenario:expr) => {
        #[test]
        $(#[$attribute])*
        fn $test() {
            let placement = $crate::harness::Placement::$placement;
            $crate::harness::Test::new(test_name!($test), placement, $ranks).run($scenario);
        }
    };
}

macro_rules! test_name {
    ($test:ident) => {
        concat!(module_path!(), "::", stringify!($test))
    };
}

impl Placement {
    fn set_up(self, rank: usize, command: &mut Command) {
        use Placement::*;
        match self {
            Shm | ShmWithoutCrossMemory | Tcp | Rdma | RdmaWithTinyLimits => {
                command.env("FARWIN_TRANSPORT", self.transport([0, 1]).to_string())
            }
            Mixed | MixedAllWithRdma | MixedWithRdma => {
                command.env("FARWIN_HOST_ID", (rank / 2).to_string())
            }
            Apart => command.env("FARWIN_HOST_ID", rank.to_string()),
        };
        if !self.has_device(rank) {
            command.env("FARWIN_RDMA_DEVICE", "none");
        }
        if self == ShmWithoutCrossMemory {
            command.env("FARWIN_CROSS_MEMORY", "off");
        }
        if matches!(self, RdmaWithTinyLimits | MixedWithRdma) {
            command
                .env("FARWIN_RDMA_MAX_TRANSFER", "5000")
                .env("FARWIN_RDMA_MAX_REGISTRATION", "262144");
        }
        if self.has_device(0) {
            command.env("CONFORMANCE_EMULATED", "1");
        }
    }

    fn has_device(self, rank: usize) -> bool {
        matches!(self, Self::Rdma | Self::RdmaWithTinyLimits | Self::MixedAllWithRdma)
            || (self == Self::MixedWithRdma && rank != 1)
    }

    fn transport(self, [a, b]: [usize; 2]) -> TransportKind {
        match self {
            Self::Shm | Self::ShmWithoutCrossMemory => TransportKind::Shm,
            Self::Mixed | Self::MixedAllWithRdma | Self::MixedWithRdma if a / 2 == b / 2 => {
                TransportKind::Shm
            }
            _ if self.has_device(a) && self.has_device(b) => TransportKind::Rdma,
            _ => TransportKind::Tcp,
        }
    }
}

/// A count for a scenario. Emulation gets a hundredth of it.
pub fn scaled(count: usize) -> usize {
    if is_emulated() { count.div_ceil(100) } else { count }
}

pub fn is_emulated() -> bool {
    env::var_os("CONFORMANCE_EMULATED").is_some()
}

/// Whether the slow checks were asked for.
pub fn is_thorough() -> bool {
    env::var_os("CONFORMANCE_THOROUGH").is_some()
}

pub struct Test {
    name: &'static str,
    placement: Placement,
    ranks: usize,
}

/// What a job left behind.
pub struct Outcome {
    pub ranks: Vec<Ended>,
    pub grpc_messages: u64,
}

impl Test {
    pub fn new(path: &'static str, placement: Placement, ranks: usize) -> Self {
        Self { name: path.split_once("::").unwrap().1, placement, ranks }
    }

    /// Every rank must get through the scenario.
    pub fn run(&self, scenario: Scenario) {
        self.launch(scenario, &[]).expect_finished(0..self.ranks);
    }

    /// In a rank, this plays the scenario and exits.
    pub fn launch(&self, scenario: Scenario, variables: &[(&str, &str)]) -> Outcome {
        if let Ok(part) = env::var("CONFORMANCE_GUEST") {
            crate::named::play(&part).unwrap();
            std::process::exit(0);
        }
        if env::var_os("CONFORMANCE_FOLDER").is_some() {
            self.play(scenario);
        }
        let coordinator = Coordinator::bind("127.0.0.1:0", Token::new(TOKEN).unwrap()).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let start = |rank: usize| {
            let mut command = command(env::current_exe().unwrap());
            command
                .args([self.name, "--exact", "--include-ignored", "--nocapture"])
                .env("CONFORMANCE_FOLDER", folder.path())
                .env("FARWIN_COORDINATOR", coordinator.local_address().to_string())
                .env("FARWIN_TOKEN", TOKEN)
                .env("FARWIN_RANK", rank.to_string())
                .env("FARWIN_SIZE", self.ranks.to_string())
                .envs(variables.iter().copied());
            self.placement.set_up(rank, &mut command);
            run_within(
                &mut command,
                if is_thorough() { Duration::from_secs(1800) } else { TIME_LIMIT },
            )
        };
        let ranks = thread::scope(|scope| {
            let ranks: Vec<_> =
                (0..self.ranks).map(|rank| scope.spawn(move || start(rank))).collect();
            ranks.into_iter().map(|rank| rank.join().unwrap()).collect()
        });
        Outcome { ranks, grpc_messages: coordinator.grpc_messages() }
    }

    fn play(&self, scenario: Scenario) -> ! {
        let job = farwin::init().unwrap();
        for other in (0..job.size()).filter(|&other| other != job.rank()) {
            let route = job.route(other).unwrap();
            assert_eq!(
                route.transport,
                Some(self.placement.transport([job.rank(), other])),
                "{route}"
            );
        }
        scenario(job).unwrap();
        println!("{FINISHED}");
        std::process::exit(0);
    }
}

impl Outcome {
    #[track_caller]
    pub fn expect_finished(&self, ranks: impl IntoIterator<Item = usize>) {
        let has_finished = |rank: usize| {
            self.ranks[rank].status.success() && self.ranks[rank].stdout.contains(FINISHED)
        };
        let report = |(rank, ended): (usize, &Ended)| {
            format!("rank {rank}, {}:\n{}\n", ended.status, ended.stderr)
        };
        assert!(
            ranks.into_iter().all(has_finished),
            "{}",
            self.ranks.iter().enumerate().map(report).collect::<String>()
        );
    }
}
