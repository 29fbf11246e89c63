//! How a rank finds the others: from its settings, and from its launcher where they are silent.

use std::time::Duration;

use farwin_core::{Peer, Result, ensure, error};

use super::launcher::Placement;
use super::table::{COORDINATOR, JOB, JOIN_TIMEOUT, RANK, SIZE};
use super::variables::Variables;

pub struct Launch {
    pub coordinator: String,
    pub token: String,
    pub job: String,
    pub rank: Peer,
    pub size: u32,
    pub timeout: Duration,
}

const HOW_TO_LAUNCH: &str = "put `farwin serve --` before the launcher's command, start the job \
    with `farwin run`, or set it to the address of a `farwin serve`";

impl Launch {
    /// A job of one rank needs none.
    pub fn read(variables: &Variables) -> Result<Option<Self>> {
        let (given_rank, given_size) = (variables.get(&RANK)?, variables.get(&SIZE)?);
        let timeout = variables.value(&JOIN_TIMEOUT)?;
        let placement = match (given_rank, given_size) {
            (Some(_), Some(_)) => None,
            _ => Placement::read(variables)?,
        };
        let rank = given_rank.or(placement.as_ref().map(|placement| placement.rank));
        let size = given_size.or(placement.as_ref().and_then(|placement| placement.size));
        if let Some(Placement { launcher, .. }) = placement {
            ensure!(
                size.is_some(),
                Arg,
                "{launcher} does not say how many ranks there are, so FARWIN_SIZE must be set"
            );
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
        // Ranks that were numbered by hand may come from several of a launcher's jobs.
        let launchers_job = placement.filter(|_| given_rank.is_none()).and_then(|it| it.job);
        let job = variables.get(&JOB)?.or(launchers_job).unwrap_or_default();
        let (token, rank) = (token.reveal().to_owned(), Peer(rank));
        Ok(Some(Self { coordinator, token, job, rank, size, timeout }))
    }
}
