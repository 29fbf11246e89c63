//! Every `FARWIN_*` variable. After a change, run `farwin config --markdown > docs/settings.md`.

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use farwin_engine::transport::TransportKind;
use farwin_proto::Token;
use rustix::thread::CpuSet;
use tracing_subscriber::EnvFilter;

use super::kinds::{self, Kind};

/// A variable whose value is a `T`.
pub struct Setting<T> {
    /// What people are told of it.
    pub row: Row,
    pub(super) parse: fn(&str) -> Option<T>,
}

/// A setting, whatever its type.
pub struct Row {
    /// The variable's name.
    pub name: &'static str,
    /// What it does, in Markdown.
    pub meaning: &'static str,
    /// Which values it takes.
    pub accepts: &'static str,
    /// As a user would type it.
    pub default: Option<&'static str>,
    /// Whether its value must never be shown.
    pub is_secret: bool,
    pub(super) is_valid: fn(&str) -> bool,
}

/// A row is its meaning, its name without `FARWIN_`, its type, its [`Kind`] and any default.
macro_rules! settings {
    ($($(#[doc = $meaning:literal])+ $name:ident: $type:ty = $kind:expr $(, default $default:literal)?;)+) => {
        $(
            $(#[doc = $meaning])+
            pub const $name: Setting<$type> = {
                const KIND: Kind<$type> = $kind;
                let row = Row {
                    name: concat!("FARWIN_", stringify!($name)),
                    meaning: concat!($($meaning),+).trim_ascii(),
                    accepts: KIND.accepts,
                    default: [$(Some($default),)? None][0],
                    is_secret: KIND.is_secret,
                    is_valid: |text| (KIND.parse)(text).is_some(),
                };
                Setting { row, parse: KIND.parse }
            };
        )+

        /// Every setting, in the order in which they are shown.
        pub const TABLE: &[Row] = &[$($name.row),+];
    };
}

settings! {
    /// Where the job's coordinator listens
    COORDINATOR: String = kinds::ADDRESS;
    /// Where a process serves the names that it publishes outside a job. Without it they go to the
    /// coordinator, or if there is none are served on loopback
    LISTEN: SocketAddr = kinds::LISTENING_ADDRESS;
    /// The secret that a coordinator and its callers share
    TOKEN: Token = kinds::TOKEN;
    /// A file that holds the token, if `FARWIN_TOKEN` is not set
    TOKEN_FILE: PathBuf = kinds::PATH;
    /// This process's rank, in place of the launcher's
    RANK: u32 = kinds::FROM_ZERO;
    /// How many ranks the job has, in place of the launcher's count
    SIZE: u32 = kinds::FROM_ONE;
    /// The job's name, in place of the launcher's
    JOB: String = kinds::TEXT;
    /// How long a rank waits for the coordinator and the other ranks. `farwin run` sees its ranks
    /// end, so there the default is off
    JOIN_TIMEOUT: Option<Duration> = kinds::TIMEOUT, default "120s";
    /// How long a peer or the coordinator may be silent before calls that need it fail. Without
    /// it, a process is waited for until it ends or its host has been silent for 120 s
    PEER_TIMEOUT: Option<Duration> = kinds::TIMEOUT;

    /// The PEM certificates that callers trust to have signed the coordinator's
    TLS_CA: PathBuf = kinds::PATH;
    /// The name that the coordinator's certificate must have, if not the host in its address
    TLS_NAME: String = kinds::TEXT;
    /// This process's PEM certificate. It makes `farwin serve` use TLS
    TLS_CERT: PathBuf = kinds::PATH;
    /// The PEM key of that certificate
    TLS_KEY: PathBuf = kinds::PATH;
    /// Makes `farwin serve` ask each caller for a certificate that these have signed
    TLS_CLIENT_CA: PathBuf = kinds::PATH;

    /// Forces one transport between all ranks
    TRANSPORT: Option<TransportKind> = kinds::TRANSPORT, default "auto";
    /// Binds the thread that joins the job, and the threads that it starts
    CPUS: CpuSet = kinds::CPUS;
    /// How many workers a rank may open for threads whose accesses get in each other's way.
    /// Without it, 8, or none if `FARWIN_TCP_PORTS` is set, since each may take a port
    WORKERS: u8 = kinds::WORKERS;
    /// Whether neighbours' private memory is reached by cross-memory attach
    CROSS_MEMORY: bool = kinds::SWITCH, default "on";
    /// The only RDMA device to use, such as `mlx5_0`, or `none`
    RDMA_DEVICE: String = kinds::TEXT;
    /// The only port of the device to use
    RDMA_PORT: u8 = kinds::PORT;
    /// The only entry of the GID table to use
    RDMA_GID_INDEX: u32 = kinds::FROM_ZERO;
    /// The only RDMA ports to use. Without it, every active port of the best kind is used
    RDMA_PORTS: Vec<(String, Option<u8>)> = kinds::RDMA_PORTS;
    /// The partition to use. Without it, the first of which the port is a full member
    RDMA_PKEY: u16 = kinds::PARTITION_KEY;
    /// The service level of RDMA packets
    RDMA_SERVICE_LEVEL: u8 = kinds::SERVICE_LEVEL, default "0";
    /// The traffic class of RDMA packets. On RoCE v2 it is four times the DSCP, plus the ECN bits
    RDMA_TRAFFIC_CLASS: u8 = kinds::OCTET, default "0";
    /// Lowers the bytes in an RDMA packet. Without it, a pair takes the smaller of its ports' MTUs
    RDMA_MTU: u32 = kinds::MTU;
    /// Whether the device may reorder its writes to buffers that nobody polls. Windows are never such
    RDMA_RELAXED_ORDERING: bool = kinds::SWITCH, default "on";
    /// The only interfaces on which TCP carries data between machines
    TCP_INTERFACES: Vec<String> = kinds::NAMES;
    /// The only TCP ports on which ranks and guests listen. Each takes two
    TCP_PORTS: RangeInclusive<u16> = kinds::PORT_RANGE;
    /// How many TCP connections a pair stripes large transfers over, on each network
    TCP_STREAMS: u8 = kinds::STREAMS, default "1";

    /// What to log to standard error
    LOG: EnvFilter = kinds::LOG_FILTER;
    /// Whether those with the token may read the rank's windows through the gRPC API
    ALLOW_READ: bool = kinds::SWITCH, default "off";
    /// Commands find only this machine's coordinators that were started with the same value
    SCOPE: String = kinds::SCOPE;

    /// The compiler that `farwin cc` runs
    CC: String = kinds::COMMAND, default "cc";
    /// The compiler that `farwin cxx` runs
    CXX: String = kinds::COMMAND, default "c++";
    /// The compiler that `farwin fc` runs
    FC: String = kinds::COMMAND, default "gfortran";

    /// For tests: ranks with different values count as on different hosts
    HOST_ID: String = kinds::TEXT;
    /// For tests: every target goes from worker to worker, whatever the threads do
    RESTLESS_WORKERS: bool = kinds::SWITCH, default "off";
    /// For tests: lowers the most that one RDMA request moves
    RDMA_MAX_TRANSFER: usize = kinds::BYTES;
    /// For tests: lowers the most that one RDMA registration covers
    RDMA_MAX_REGISTRATION: usize = kinds::BYTES;
}
