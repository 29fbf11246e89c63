//! Translates between farwin's types and the messages of `farwin.v1`.

use farwin_core::named::Format;
use farwin_engine::directory::{Descriptor, Flavor, Placement};
use farwin_engine::transport::{RemoteKey, TransportKind};
use farwin_engine::{ChunkId, Context, Error, ErrorClass, Peer, Result, RunLength, ensure, error};
use farwin_proto::v1::rank_message::Kind;
use farwin_proto::v1::{self, endpoint, endpoints_offer, window_offer};
use farwin_proto::{PROTOCOL_VERSION, host_blocks, stretches};

use super::endpoints::first_addresses;
use super::{AddressBook, Contact, Endpoints, Joining, Member, Members, Offer, Proximity};

/// Defines both directions between two enums whose listed variants have the same names.
macro_rules! same_names {
    ($encode:ident, $decode:ident, $ours:ident, $theirs:ident: $($name:ident)+) => {
        pub fn $encode(value: $ours) -> i32 {
            match value {
                $($ours::$name => v1::$theirs::$name,)+
                _ => v1::$theirs::default(),
            }
            .into()
        }

        pub fn $decode(number: i32) -> Option<$ours> {
            match v1::$theirs::try_from(number) {
                $(Ok(v1::$theirs::$name) => Some($ours::$name),)+
                _ => None,
            }
        }
    };
}

same_names!(encode_flavor, flavor, Flavor, Flavor: Create Allocate Shared Dynamic);
same_names!(encode_transport, transport, TransportKind, Transport: Shm Rdma Tcp);
same_names!(encode_class, class, ErrorClass, ErrorClass:
    Arg Assert Base Comm Count Disp Group InfoValue Keyval Name NoMem Op Other ProcAborted Rank
    ReadOnly RmaAttach RmaFlavor RmaRange RmaShared RmaSync Root Size Timeout Truncate Type Win);

pub fn join(joining: &Joining, resumed_run: &[u8], sentinel_port: u32) -> Kind {
    Kind::Join(v1::Join {
        sentinel_port,
        protocol_version: PROTOCOL_VERSION,
        job: joining.job.clone(),
        origin: Some(joining.origin),
        rank: joining.rank.0,
        size: joining.size,
        member: Some(encode_member(joining.member.clone())),
        resumed_run: resumed_run.to_vec().into(),
    })
}

pub fn encode_member(Member { host, machine, hostname, pid }: Member) -> v1::Member {
    v1::Member { host, machine, hostname, pid }
}

pub fn member(v1::Member { host, machine, hostname, pid }: v1::Member) -> Member {
    Member { host, machine, hostname, pid }
}

pub fn members(started: v1::Started, me: Peer, size: usize) -> Result<Members> {
    let known = started.members.into_iter().map(|(rank, sent)| (Peer(rank), member(sent)));
    let hosts = host_blocks::hosts(&started.hosts).take(size + 1);
    let members = Members::new(me, hosts, known.collect()).ok_or_else(|| malformed(me.index()))?;
    check_count(members.size(), size).map(|()| members)
}

pub fn endpoints_offer(mine: Result<Contact>, members: &Members) -> Kind {
    let part = match mine {
        Ok(Contact { endpoints, outline, is_crowded }) => {
            endpoints_offer::Part::Contact(v1::Contact {
                outline: Some(encode_endpoints(outline)),
                address: endpoints.to_address().into(),
                crowded: is_crowded,
                wanted: stretches::of(first_addresses(members).iter().map(|peer| peer.0)),
            })
        }
        Err(error) => endpoints_offer::Part::Failure(encode_failure(&error)),
    };
    Kind::Endpoints(v1::EndpointsOffer { part: Some(part) })
}

/// Gives the exchange's failure instead, if it has one.
pub fn address_book(answer: v1::EndpointsAnswer, members: &Members) -> Result<AddressBook> {
    answer.failure.map(failure).map_or(Ok(()), Err)?;
    let size = members.size();
    let mut crowded = stretches::ranks(&answer.crowded).take(size).map(Peer);
    let is_crowded = crowded
        .any(|peer| matches!(members.proximity(peer), Proximity::Itself | Proximity::SameHost));
    let runs = answer.outlines.into_iter().map(|run| (run.outline.and_then(endpoints), run.count));
    let addresses = answer.addresses.into_iter().filter(|it| (it.rank as usize) < size);
    let addresses = addresses.map(|it| (Peer(it.rank), it.address.into())).collect();
    Ok(AddressBook { outlines: spell(runs, size)?, addresses, is_crowded })
}

pub fn encode_endpoints(Endpoints { shm, rdma, tcp }: Endpoints) -> v1::Endpoints {
    let encode = |offer: Offer| {
        let state = match offer {
            Ok(address) => endpoint::State::Address(address.into()),
            Err(reason) => endpoint::State::Unavailable(reason),
        };
        Some(v1::Endpoint { state: Some(state) })
    };
    v1::Endpoints { shm: encode(shm), rdma: encode(rdma), tcp: encode(tcp) }
}

pub fn endpoints(v1::Endpoints { shm, rdma, tcp }: v1::Endpoints) -> Option<Endpoints> {
    let decode = |endpoint: Option<v1::Endpoint>| match endpoint?.state? {
        endpoint::State::Address(address) => Some(Ok(address.into())),
        endpoint::State::Unavailable(reason) => Some(Err(reason)),
    };
    Some(Endpoints { shm: decode(shm)?, rdma: decode(rdma)?, tcp: decode(tcp)? })
}

pub fn encode_format(Format { dtype, item_size, shape }: Format) -> v1::Format {
    v1::Format {
        dtype,
        item_size: item_size as u64,
        shape: shape.iter().map(|&it| it as u64).collect(),
    }
}

pub fn format(v1::Format { dtype, item_size, shape }: v1::Format) -> Format {
    Format {
        dtype,
        item_size: item_size as usize,
        shape: shape.iter().map(|&it| it as usize).collect(),
    }
}

pub fn window_id(Context { communicator, lane }: Context) -> v1::WindowId {
    v1::WindowId { communicator, lane }
}

pub fn window_part(mine: Result<Descriptor>) -> window_offer::Part {
    match mine {
        Ok(descriptor) => window_offer::Part::Descriptor(encode_descriptor(descriptor)),
        Err(error) => window_offer::Part::Failure(encode_failure(&error)),
    }
}

fn encode_descriptor(descriptor: Descriptor) -> v1::Descriptor {
    let Descriptor {
        flavor,
        size,
        disp_unit,
        address,
        memory,
        control,
        keys,
        nic_atomics,
        is_read_only,
    } = descriptor;
    let place = |Placement { chunk, offset }| v1::Placement { chunk: chunk.0, offset };

    v1::Descriptor {
        flavor: encode_flavor(flavor),
        size,
        disp_unit,
        address,
        memory: memory.map(place),
        control: control.map(place),
        keys: keys.into_iter().map(encode_key).collect(),
        nic_atomics,
        read_only: is_read_only,
    }
}

pub fn encode_key((kind, RemoteKey(key)): (TransportKind, RemoteKey)) -> v1::RemoteKey {
    v1::RemoteKey { transport: encode_transport(kind), key: key.into() }
}

/// Those of a window's `count` members, or its failure.
pub fn descriptors(answer: v1::WindowAnswer, count: usize) -> Result<RunLength<Descriptor>> {
    answer.failure.map(failure).map_or(Ok(()), Err)?;
    let runs = answer.descriptors.into_iter();
    spell(runs.map(|run| (run.descriptor.and_then(descriptor), run.count)), count)
}

fn descriptor(sent: v1::Descriptor) -> Option<Descriptor> {
    let place = |v1::Placement { chunk, offset }| Placement { chunk: ChunkId(chunk), offset };
    let key = |key: v1::RemoteKey| Some((transport(key.transport)?, RemoteKey(key.key.into())));
    Some(Descriptor {
        flavor: flavor(sent.flavor)?,
        size: sent.size,
        disp_unit: sent.disp_unit,
        address: sent.address,
        memory: sent.memory.map(place),
        control: sent.control.map(place),
        keys: sent.keys.into_iter().map(key).collect::<Option<_>>()?,
        nic_atomics: sent.nic_atomics,
        is_read_only: sent.read_only,
    })
}

pub fn encode_failure(error: &Error) -> v1::Failure {
    v1::Failure { class: encode_class(error.class()), message: error.to_string(), rank: None }
}

pub fn failure(sent: v1::Failure) -> Error {
    let error = Error::new(class(sent.class).unwrap_or(ErrorClass::Other), sent.message);
    sent.rank.map(Peer).into_iter().fold(error, Error::about)
}

/// The `count` parts that some runs stand for, if each could be understood.
fn spell<T: PartialEq>(
    runs: impl Iterator<Item = (Option<T>, u32)>,
    count: usize,
) -> Result<RunLength<T>> {
    let mut all = RunLength::default();
    for (part, length) in runs {
        all.push(part.ok_or_else(|| malformed(all.len()))?, length as usize);
    }
    check_count(all.len(), count).map(|()| all)
}

fn check_count(sent: usize, count: usize) -> Result<()> {
    ensure!(sent == count, Other, "the coordinator answered for {sent} ranks instead of {count}");
    Ok(())
}

fn malformed(member: usize) -> Error {
    error!(Other, "the offer of member {member} cannot be understood")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_error_class_of_the_schema_survives_the_round_trip() {
        let numbers: Vec<_> = (0..100).filter(|&n| v1::ErrorClass::try_from(n).is_ok()).collect();
        let back: Vec<_> = numbers.iter().filter_map(|&n| class(n)).map(encode_class).collect();
        assert_eq!(back, numbers);
    }

    #[test]
    fn a_malformed_or_short_answer_is_an_error() {
        let run = v1::DescriptorRun { descriptor: Some(Default::default()), count: 1 };
        for runs in [vec![run], Vec::new()] {
            let answer = v1::WindowAnswer { descriptors: runs, ..Default::default() };
            assert!(descriptors(answer, 1).is_err());
        }
        let alone = Members::of(Peer(0), &[member(Default::default())]);
        let run = v1::OutlineRun { outline: Some(Default::default()), count: 1 };
        for outlines in [vec![run], Vec::new()] {
            assert!(
                address_book(v1::EndpointsAnswer { outlines, ..Default::default() }, &alone)
                    .is_err()
            );
        }
        assert!(members(v1::Started::default(), Peer(0), 1).is_err());
    }
}
