//! How the ranks of a file learn of each other's outcomes.

use bytemuck::{bytes_of, cast_slice_mut};
use farwin_engine::{Error, ErrorClass, Result, ensure};

use crate::communicator::Team;

/// The classes that keep their meaning on another rank. Any other becomes the first.
const CLASSES: [ErrorClass; 20] = {
    use ErrorClass::*;
    [
        Io,
        Access,
        Amode,
        Arg,
        BadFile,
        Buffer,
        Conversion,
        Count,
        FileExists,
        FileInUse,
        NoMem,
        NoSpace,
        NoSuchFile,
        NotSame,
        ProcAborted,
        Quota,
        ReadOnly,
        Type,
        UnsupportedDatarep,
        UnsupportedOperation,
    ]
};

/// Every rank's value. If any has an error instead, each gets its own or else that of the first.
pub(super) fn gather(team: &Team, outcome: Result<usize>) -> Result<Vec<usize>> {
    let mut message = outcome.as_ref().err().map(Error::to_string).unwrap_or_default().into_bytes();
    let mine = match &outcome {
        Ok(value) => [0, *value],
        Err(error) => {
            [1 + CLASSES.iter().position(|&it| it == error.class()).unwrap_or(0), message.len()]
        }
    };
    let mut all = vec![[0usize; 2]; team.group().size()];
    team.all_gather(bytes_of(&mine), cast_slice_mut(&mut all))?;
    let Some((rank, &[class, len])) = all.iter().enumerate().find(|(_, it)| it[0] != 0) else {
        return Ok(all.into_iter().map(|[_, value]| value).collect());
    };
    message.resize(len, 0);
    team.broadcast(&mut message, rank)?;
    let (peer, message) = (team.group().peer(rank)?, String::from_utf8_lossy(&message));
    outcome.and(Err(Error::new(CLASSES[class - 1], format!("on {peer}: {message}"))))
}

/// Fails on every rank or on none.
pub(super) fn agree<T>(team: &Team, outcome: Result<T>) -> Result<T> {
    gather(team, outcome.as_ref().map(|_| 0).map_err(Error::clone)).and(outcome)
}

/// Fails on every rank unless each has the same value of `what`.
pub(super) fn same(team: &Team, what: &str, outcome: Result<usize>) -> Result<usize> {
    let values = gather(team, outcome)?;
    let other = values.iter().position(|&value| value != values[0]);
    ensure!(other.is_none(), NotSame, "ranks 0 and {} differ in {what}", other.unwrap_or(0));
    Ok(values[0])
}

/// Has rank 0 do `work` for all. No rank returns before that is done.
pub(super) fn by_first(team: &Team, work: impl FnOnce() -> Result<usize>) -> Result<usize> {
    Ok(gather(team, if team.rank() == 0 { work() } else { Ok(0) })?[0])
}
