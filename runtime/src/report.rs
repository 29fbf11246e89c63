//! A rank's answers to the coordinator's questions.

use farwin_core::Member;
use farwin_core::inspect::{
    Claim, Epoch, ExportSnapshot, GuestSnapshot, Meeting, Subject, Traffic, Wait, WindowSnapshot,
};
use farwin_engine::control::LockKind;
use farwin_engine::{Context, Peer, Result, ensure};
use farwin_proto::limits;
use farwin_proto::v1::question::{Bytes, Topic};
use farwin_proto::v1::{self, Report};

use crate::control::wire::{encode_failure, encode_flavor, encode_transport, window_id};

/// The windows that a coordinator is shown.
pub struct Scope {
    /// What has been published there, and of which window.
    pub published: Vec<(Context, v1::Publication)>,
    /// Whether it sees the rest too, as a job's does. A process may publish at several that trust each
    /// other with nothing.
    pub has_other_windows: bool,
}

impl Scope {
    fn includes(&self, window: Context) -> bool {
        self.has_other_windows || self.published.iter().any(|&(it, _)| it == window)
    }
}

pub fn answer(member: &Member, topic: Topic, scope: Scope, allows_reading: bool) -> Report {
    match topic {
        Topic::State(_) => state(member, &scope),
        Topic::Routes(_) => Report { routes: routes(member), ..Report::default() },
        Topic::Bytes(bytes) => match read(member, bytes, &scope, allows_reading) {
            Ok(data) => Report { data: data.into(), ..Report::default() },
            Err(error) => Report { failure: Some(encode_failure(&error)), ..Report::default() },
        },
    }
}

pub fn publication(window: v1::NamedWindow, snapshot: ExportSnapshot) -> v1::Publication {
    let v1::Format { dtype, shape, .. } = window.format.unwrap_or_default();
    v1::Publication {
        name: window.name,
        generation: window.generation,
        writable: window.writable,
        dtype,
        shape,
        unread_notifications: snapshot.unread as u32,
        traffic: Some(snapshot.traffic.map(traffic).unwrap_or_default()),
        guests: snapshot.guests.into_iter().map(guest).collect(),
    }
}

fn guest(guest: GuestSnapshot) -> v1::Guest {
    v1::Guest {
        id: guest.id,
        hostname: guest.identity.hostname,
        pid: guest.identity.pid,
        transport: encode_transport(guest.identity.transport),
        reach: guest.reach.to_string(),
        traffic: Some(traffic(guest.traffic)),
        holds: guest.holds.map(|kind| claim((None, kind))),
        awaits: guest.awaits.map(|(kind, _)| claim((None, kind))),
        wait_seconds: guest.awaits.map_or(0.0, |(_, waited)| waited.as_secs_f64()),
        transfer_seconds: guest.transferring.as_secs_f64(),
        silent_seconds: guest.silent.as_secs_f64(),
    }
}

fn claim((rank, kind): Claim) -> v1::LockClaim {
    v1::LockClaim { rank: rank.map(|rank| rank.0), exclusive: kind == LockKind::Exclusive }
}

fn state(member: &Member, scope: &Scope) -> Report {
    let mut snapshot = member.snapshot();
    snapshot.windows.retain(|window| scope.includes(window.context));
    snapshot.waits.retain(|wait| {
        wait.call.subject.context().map_or(scope.has_other_windows, |it| scope.includes(it))
    });
    let progress = |(context, entered)| v1::Progress { context: Some(window_id(context)), entered };
    Report {
        windows: snapshot
            .windows
            .into_iter()
            .map(|found| window(member.engine().me(), found, scope))
            .collect(),
        waits: snapshot.waits.into_iter().map(wait).collect(),
        progress: snapshot.collectives.into_iter().map(progress).collect(),
        detours: routes(member).iter().filter(|route| route.detour).count() as u32,
        ..Report::default()
    }
}

fn routes(member: &Member) -> Vec<v1::Route> {
    let route = |&peer: &Peer| {
        let (route, detour) = member.engine().current_route(peer);
        v1::Route {
            peer: peer.0,
            transport: route.transport.map(encode_transport).unwrap_or_default(),
            device: route.device.as_deref().unwrap_or_default().into(),
            reason: route.reason.to_string(),
            detour,
        }
    };
    member.engine().everyone().peers().iter().map(route).collect()
}

fn read(
    member: &Member,
    Bytes { window, offset, length }: Bytes,
    scope: &Scope,
    is_allowed: bool,
) -> Result<Vec<u8>> {
    ensure!(
        is_allowed,
        Other,
        "the job does not allow reading; start it with FARWIN_ALLOW_READ=on"
    );
    ensure!(length <= limits::READ_BYTES, RmaRange, "{length} bytes are too many for one read");
    let v1::WindowId { communicator, lane } = window.unwrap_or_default();
    let window = Context { communicator, lane };
    ensure!(scope.includes(window), Win, "this process does not have the window");
    member.peek(window, offset, length as usize)
}

fn window(me: Peer, mut window: WindowSnapshot, scope: &Scope) -> v1::WindowReport {
    let published = scope.published.iter().filter(|&&(it, _)| it == window.context);
    let size = window.size as u64;
    let registration = |kind| v1::Registration { transport: encode_transport(kind), bytes: size };
    let epoch = match window.epoch {
        Epoch::None => v1::Epoch::None,
        Epoch::Fence => v1::Epoch::Fence,
        Epoch::Start => v1::Epoch::Start,
        Epoch::Lock => v1::Epoch::Lock,
        Epoch::LockAll => v1::Epoch::LockAll,
    };
    window.name.truncate(window.name.floor_char_boundary(limits::NAME_BYTES));
    let part = v1::WindowPart {
        rank: me.0,
        window_rank: window.group.rank_of(me).unwrap_or_default() as u32,
        name: window.name,
        size,
        disp_unit: window.disp_unit as u64,
        hints: window.hints.iter().map(|(key, value)| (key.into(), value.into())).collect(),
        attribute_keys: window.attribute_keys,
        registrations: window.registered.into_iter().map(registration).collect(),
        epoch: epoch.into(),
        posted: window.is_posted,
        lock_holders: window.lock_holders.into_iter().map(claim).collect(),
        lock_waiters: window.lock_waiters.into_iter().map(claim).collect(),
        traffic: window.traffic.into_iter().map(traffic).collect(),
        publications: published.map(|(_, publication)| publication.clone()).collect(),
    };
    v1::WindowReport {
        id: Some(window_id(window.context)),
        flavor: encode_flavor(window.flavor),
        ranks: window.group.size() as u32,
        holds_lease: window.holds_lease,
        part: Some(part),
    }
}

fn traffic(Traffic { peer, puts, gets, atomics }: Traffic) -> v1::Traffic {
    v1::Traffic {
        peer: peer.0,
        puts: puts.operations,
        put_bytes: puts.bytes,
        gets: gets.operations,
        get_bytes: gets.bytes,
        atomics: atomics.operations,
        atomic_bytes: atomics.bytes,
    }
}

fn wait(Wait { thread, call, since, mut peers, members, .. }: Wait) -> v1::WaitReport {
    let numbers = |peers: &[Peer]| peers.iter().map(|peer| peer.0).collect();
    let meeting = match call.meeting {
        None => v1::Meeting::None,
        Some(Meeting::Collective) => v1::Meeting::Collective,
        Some(Meeting::Create) => v1::Meeting::Create,
        Some(Meeting::Free) => v1::Meeting::Free,
        Some(Meeting::Finish) => v1::Meeting::Finish,
    };
    peers.sort_unstable();
    peers.dedup();
    v1::WaitReport {
        thread,
        call: call.name.into(),
        context: call.subject.context().map(window_id),
        on_window: matches!(call.subject, Subject::Window(_)),
        seconds: since.elapsed().as_secs_f64(),
        peers: numbers(&peers),
        meeting: meeting.into(),
        members: numbers(members.unwrap_or_default().peers()),
    }
}
