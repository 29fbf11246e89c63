//! Partitioned sends and receives.

use std::cell::Cell;
use std::sync::Arc;

use farwin::raw::{Channel, Partitions, Promise};

use super::messages::Outgoing;
use crate::abi::*;
use crate::arguments::{Address, Array, Integer, KeptBuffer};
use crate::error::Result;
use crate::handler::Subject;
use crate::job;
use crate::objects::comm::Comm;

/// What a partitioned request has beside its rounds.
pub struct Partitioned {
    is_sending: bool,
    partitions: Partitions,
    comm: Arc<Comm>,
    /// There is none to `MPI_PROC_NULL`.
    channel: Option<Channel>,
    data: KeptBuffer,
}

impl Partitioned {
    fn begin(&self, subject: Subject) -> Result<RequestHandle> {
        if !self.is_sending {
            // SAFETY: the program's promise lasts until the round has ended.
            let receive = |channel| unsafe { self.comm.core.receive_on(channel, self.data.get()) };
            return RequestHandle::new(self.channel.map(receive).transpose()?, subject);
        }
        let (round, promise) = job::get()?.raw.promise();
        self.partitions.begin(promise);
        // A round of no partitions is ready at once.
        self.mark(0..0)?;
        RequestHandle::new(Some(round), subject)
    }

    fn mark(&self, partitions: impl Iterator<Item = usize> + Clone) -> Result {
        let send = |promise: Promise| match self.channel {
            // SAFETY: the program's promise lasts until the round has ended.
            Some(channel) => unsafe { self.comm.core.send_on(channel, self.data.get(), promise) },
            None => promise.keep(Ok(())),
        };
        self.partitions.mark(partitions)?.map(send);
        Ok(())
    }
}

macro_rules! ends {
    ($($name:ident: $is_sending:literal,)+) => {$(
        pub fn $name(
            data: Address,
            partitions: i32,
            count: i64,
            datatype: DatatypeHandle,
            peer: i32,
            tag: i32,
            comm: CommHandle,
            info: InfoHandle,
            request: &Cell<RequestHandle>,
        ) -> Result {
            info.hints()?;
            let total = total(partitions, count)?;
            let whole = Outgoing::new(data, total, datatype, peer, tag)?;
            open($is_sending, partitions as usize, whole, comm).map(|handle| request.set(handle))
        }
    )+};
}

ends! {
    psend_init: true,
    precv_init: false,
}

fn total(partitions: i32, count: i64) -> Result<i64> {
    partitions.natural(MPI_ERR_ARG, "partitions")?;
    count.count("count")?;
    let total = count.checked_mul(partitions.into());
    total.ok_or_else(|| error!(MPI_ERR_COUNT, "{partitions} partitions of {count} are too many"))
}

fn open(
    is_sending: bool,
    partitions: usize,
    whole: Outgoing<'_>,
    handle: CommHandle,
) -> Result<RequestHandle> {
    let (comm, data) = (handle.get()?, KeptBuffer::new(whole.data));
    let channel =
        whole.to.map(|peer| comm.core.open_channel(is_sending, peer, whole.tag)).transpose()?;
    let end =
        Partitioned { is_sending, partitions: Partitions::new(partitions), comm, channel, data };
    RequestHandle::partitioned(Subject::Comm(handle), end, Partitioned::begin)
}

pub fn pready(partition: i32, request: RequestHandle) -> Result {
    pready_range(partition, partition, request)
}

pub fn pready_range(low: i32, high: i32, request: RequestHandle) -> Result {
    with_end(request, true, |end| {
        let (low, high) =
            (low.natural(MPI_ERR_ARG, "partition")?, high.natural(MPI_ERR_ARG, "partition")?);
        ensure!(low <= high, MPI_ERR_ARG, "the range from {low} to {high} runs backwards");
        end.mark(low..=high)
    })
}

pub fn pready_list(len: i32, partitions: Array<i32>, request: RequestHandle) -> Result {
    with_end(request, true, |end| {
        let listed = partitions.cells(len.natural(MPI_ERR_ARG, "length")?)?.iter();
        let listed = listed.map(|it| it.get().natural(MPI_ERR_ARG, "partition"));
        end.mark(listed.collect::<Result<Vec<_>>>()?.into_iter())
    })
}

pub fn parrived(request: RequestHandle, partition: i32, flag: &Cell<i32>) -> Result {
    let round = request.active()?;
    if round.is_some() {
        with_end(request, false, |end| {
            Ok(end.partitions.check(partition.natural(MPI_ERR_ARG, "partition")?)?)
        })?;
    }
    flag.set(round.is_none_or(|round| round.raw.test().is_some()).into());
    Ok(())
}

fn with_end(
    request: RequestHandle,
    is_sending: bool,
    act: impl FnOnce(&Partitioned) -> Result,
) -> Result {
    let (end, subject) = request.as_partitioned::<Partitioned>()?;
    let act = || {
        let wanted = if is_sending { "send" } else { "receive" };
        let end = end.filter(|end| end.is_sending == is_sending);
        let end =
            end.ok_or_else(|| error!(MPI_ERR_REQUEST, "the request is no partitioned {wanted}"))?;
        ensure!(request.active()?.is_some(), MPI_ERR_REQUEST, "the request has not been started");
        act(end)
    };
    act().map_err(|error| error.on(subject))
}
