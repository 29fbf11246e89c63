//! How a rank finds the others: from its settings, and from its launcher where they are silent.

use std::io;
use std::net::TcpStream;
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;
use std::time::Duration;

use farwin_engine::time::LONGEST;
use farwin_engine::{Peer, Result, ensure, error};
use farwin_proto::v1::Origin;

use super::launcher::{BARE, PMI, Placement};
use super::table::{COORDINATOR, JOB, JOIN_TIMEOUT, RANK, SIZE};
use super::variables::Variables;
use super::{identity, pmi};

pub struct Launch {
    pub coordinator: String,
    pub token: String,
    pub job: String,
    pub origin: Origin,
    pub rank: Peer,
    pub size: u32,
    pub timeout: Duration,
}

const HOW_TO_LAUNCH: &str = "put `farwin serve --` before the launcher's command, start the job \
    with `farwin run`, or set it to the address of a `farwin serve`";
const HOW_TO_RUN_ALONE: &str = "for a job of one rank, set FARWIN_RANK=0 FARWIN_SIZE=1";

/// How long a rank that was started by hand waits for its like, before it joins ranks that differ.
const HESITATION: Duration = Duration::from_secs(3);

impl Launch {
    /// A job of one rank needs none.
    pub fn read(variables: &Variables) -> Result<Option<Self>> {
        let (given_rank, given_size) = (variables.get(&RANK)?, variables.get(&SIZE)?);
        let (given_job, timeout) = (variables.get(&JOB)?, variables.value(&JOIN_TIMEOUT)?);
        let timeout = timeout.unwrap_or(LONGEST);
        let mut placement = match (given_rank, given_size) {
            // Ranks that were numbered by hand may come from several of a launcher's jobs.
            (Some(_), Some(size)) => Placement::read(variables)
                .ok()
                .flatten()
                .filter(|placed| placed.size == Some(size) && size > 1 && given_job.is_none()),
            _ => Placement::read(variables)?,
        };
        if let Some(placement) = placement.as_mut().filter(|_| given_rank.is_none()) {
            complete(placement, variables, timeout);
        }
        let rank = given_rank.or(placement.as_ref().map(|placement| placement.rank));
        let size = given_size.or(placement.as_ref().and_then(|placement| placement.size));
        if let Some(Placement { launcher, .. }) = placement {
            ensure!(
                size.is_some(),
                Arg,
                "{launcher} does not say how many ranks there are, so FARWIN_SIZE must be set; \
                 {HOW_TO_RUN_ALONE}"
            );
        } else if let (None, None, Some(name)) = (rank, size, Placement::trace(variables)) {
            return Err(error!(
                Arg,
                "{name} shows that a launcher started this process, but not its rank, so \
                 FARWIN_RANK and FARWIN_SIZE must be set; {HOW_TO_RUN_ALONE}"
            ));
        }
        let Some(coordinator) = variables.get(&COORDINATOR)? else {
            let (source, remark) = match placement.map(|placement| placement.launcher) {
                Some(launcher @ "mpirun") => {
                    (launcher, "; across hosts, add -x FARWIN_COORDINATOR -x FARWIN_TOKEN")
                }
                launcher => (launcher.unwrap_or("FARWIN_RANK or FARWIN_SIZE"), ""),
            };
            ensure!(
                rank.unwrap_or(0) == 0 && size.unwrap_or(1) == 1,
                Arg,
                "{source} says that this is one of several ranks, but FARWIN_COORDINATOR is not \
                 set; {HOW_TO_LAUNCH}{remark}"
            );
            return Ok(None);
        };

        let missing = |name| {
            error!(
                Arg,
                "FARWIN_COORDINATOR is set and no launcher started this process, so {name} must be set"
            )
        };
        let rank = rank.ok_or_else(|| missing("FARWIN_RANK"))?;
        let size = size.ok_or_else(|| missing("FARWIN_SIZE"))?;
        let launcher = placement.as_ref().map_or("", |placement| placement.launcher);
        ensure!(
            rank < size,
            Arg,
            "{} says that this is rank {rank}, but ranks count from 0 and {} says that there are {size}",
            given_rank.map_or(launcher, |_| RANK.row.name),
            given_size.map_or(launcher, |_| SIZE.row.name)
        );
        let token = variables.token()?.ok_or_else(|| {
            error!(
                Arg,
                "FARWIN_COORDINATOR is set, so FARWIN_TOKEN or FARWIN_TOKEN_FILE must be set too"
            )
        })?;
        let is_launchers = |placed: &Placement| {
            given_rank.is_none() || (given_job.is_none() && placed.size == Some(size))
        };
        let (name, launch) =
            placement.filter(is_launchers).map(|it| (it.job, it.launch)).unwrap_or_default();
        let origin = match (launch, &given_job) {
            // Nothing need listen on such a script's port, so two launches can have the same.
            (Some(launch), None) if launcher == BARE.name => {
                let by_hand = by_hand(size, timeout);
                Origin { launch: identity::digest((launch, by_hand.launch)), ..by_hand }
            }
            (Some(launch), _) => Origin { launch: identity::digest(launch), ..Origin::default() },
            (None, Some(_)) => Origin::default(),
            (None, None) => by_hand(size, timeout),
        };
        let job = given_job.or(name).unwrap_or_default();
        let (token, rank) = (token.reveal().to_owned(), Peer(rank));
        Ok(Some(Self { coordinator, token, job, origin, rank, size, timeout }))
    }
}

fn by_hand(size: u32, timeout: Duration) -> Origin {
    let (command, surroundings) = identity::looks();
    let hesitation_millis = HESITATION.min(timeout / 4).as_millis() as u32;
    // A job of one is the only one of its launch.
    let launch = if size == 1 { identity::digest(std::process::id()) } else { 0 };
    Origin { launch, command, surroundings, hesitation_millis }
}

/// Asks a launcher that speaks PMI for what its variables leave out. It answers only once.
fn complete(placement: &mut Placement, variables: &Variables, timeout: Duration) {
    static ANSWER: OnceLock<pmi::Answer> = OnceLock::new();
    if placement.launch.is_some() || !PMI.contains(&placement.launcher) {
        return;
    }
    let ask = || {
        (ask_launcher(placement, variables, timeout))
            .inspect_err(|cause| tracing::warn!(%cause, "the launcher does not answer over PMI"))
            .unwrap_or_default()
    };
    let pmi::Answer { name, size } = ANSWER.get_or_init(ask).clone();
    let identity = name.map(identity::Identity::named).or_else(|| identity::of_slurm(variables));
    (placement.job, placement.launch) = identity.map(|it| (it.name, it.id)).unzip();
    placement.size = placement.size.or(size);
}

fn ask_launcher(
    placement: &Placement,
    variables: &Variables,
    timeout: Duration,
) -> io::Result<pmi::Answer> {
    if let Some(address) = variables.word("PMI_PORT") {
        let stream = TcpStream::connect(address)?;
        stream.set_read_timeout(Some(timeout))?;
        return pmi::ask(stream, Some(placement.rank));
    }
    let Some(number) = variables.count("PMI_FD").and_then(|fd| RawFd::try_from(fd).ok()) else {
        return Ok(pmi::Answer::default());
    };
    // SAFETY: the launcher opened it for the life of the process, and it is only duplicated. If a
    // wrapper has closed it, that fails.
    let stream = UnixStream::from(unsafe { BorrowedFd::borrow_raw(number) }.try_clone_to_owned()?);
    // The number may have gone to something else since.
    stream.peer_addr()?;
    stream.set_read_timeout(Some(timeout))?;
    pmi::ask(stream, None)
}
