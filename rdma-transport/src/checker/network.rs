//! What the checker's adapters do with requests, taking every liberty that the verbs allow.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::net::{Ipv4Addr, Ipv6Addr};
use std::ops::Range;
use std::{mem, slice};

use crate::verbs::bindings::*;

/// The only active port. Port 1 is down.
pub const PORT: u8 = 2;
/// Where a RoCE port has its routable GID, behind a link-local one and a gap.
pub const ROCE_GID: u8 = 3;
/// The port is a limited member of the first.
pub const PARTITIONS: [u16; 3] = [0x7fff, 0xffff, 0x8012];
pub const MAX_COMPLETIONS: usize = 1500;
const MAX_UNSIGNALLED: usize = 48;

#[derive(Clone, Copy)]
pub struct Adapter {
    pub name: &'static str,
    pub is_infiniband: bool,
    pub port_state: ibv_port_state,
    pub mtu: ibv_mtu,
    pub max_transfer: u32,
    pub reads: u8,
    /// More inline bytes than this are refused. No more than half of it is granted.
    pub inline: u32,
    pub has_atomics: bool,
    pub has_reliable: bool,
}

impl Default for Adapter {
    fn default() -> Self {
        Self {
            name: "hca0",
            is_infiniband: false,
            port_state: IBV_PORT_ACTIVE,
            mtu: IBV_MTU_4096,
            max_transfer: 1 << 20,
            reads: 16,
            inline: 512,
            has_atomics: true,
            has_reliable: true,
        }
    }
}

pub fn lid(adapter: usize) -> u16 {
    adapter as u16 + 1
}

pub fn routable_gid(adapter: usize) -> Ipv6Addr {
    Ipv4Addr::new(192, 0, 2, adapter as u8 + 1).to_ipv6_mapped()
}

pub struct Region {
    pub adapter: usize,
    pub range: Range<u64>,
    pub access: ibv_access_flags,
}

#[derive(Default)]
pub struct Queue {
    pub size: usize,
    /// Each with the number of send-queue slots that polling it frees.
    pub entries: VecDeque<(ibv_wc, usize)>,
}

#[derive(Default)]
pub struct Receives {
    pub size: usize,
    pub posted: VecDeque<(u64, ibv_sge)>,
}

pub struct Work {
    pub request: ibv_send_wr,
    pub local: ibv_sge,
    pub inline: Option<Vec<u8>>,
}

#[derive(Default)]
pub struct Pair {
    pub adapter: usize,
    pub queue: u32,
    /// Its shared receive queue.
    pub shared: Option<u32>,
    pub is_datagram: bool,
    pub cap: ibv_qp_cap,
    pub attributes: ibv_qp_attr,
    pub receives: VecDeque<(u64, ibv_sge)>,
    pub posted: Vec<Work>,
    pub slots_taken: usize,
    pub unsignalled: usize,
    /// Requests that are done, and whose slots wait for a later completion.
    pub unannounced: usize,
    /// Writes that have completed, but that the target's CPU does not see yet.
    pub invisible: Vec<(u64, Vec<u8>)>,
}

#[derive(Default)]
pub struct Network {
    pub adapters: Vec<Adapter>,
    /// The adapters of the host that is being opened.
    pub host: Range<usize>,
    pub regions: BTreeMap<u32, Region>,
    pub queues: BTreeMap<u32, Queue>,
    pub pairs: BTreeMap<u32, Pair>,
    pub shared: BTreeMap<u32, Receives>,
    /// By adapter, each with its queue pair or port.
    pub events: Vec<(usize, ibv_event_type, u32)>,
    pub removed: Vec<usize>,
    /// How often a removed adapter has been asked for events.
    pub futile_calls: usize,
    /// Whether the next datagram cannot be routed.
    pub has_no_route: bool,
    /// Whether the next request on a reliable pair arrives out of sequence.
    pub is_out_of_sequence: bool,
    /// The service level and the traffic class that every route must have.
    pub classes: (u8, u8),
    handles: u32,
    /// A bit for each coming datagram, lowest first, that is set if it is to be lost.
    pub losses: u64,
    /// Every chain that was posted on a reliable pair, as each request's opcode and flags.
    pub chains: Vec<Vec<(ibv_wr_opcode, ibv_send_flags)>>,
}

pub fn with_network<T>(act: impl FnOnce(&mut Network) -> T) -> T {
    thread_local!(static NETWORK: RefCell<Network> = RefCell::default());
    NETWORK.with_borrow_mut(act)
}

pub type Verdict<T = ()> = Result<T, &'static str>;

pub fn require(holds: bool, rule: &'static str) -> Verdict {
    holds.then_some(()).ok_or(rule)
}

/// # Safety
///
/// The bytes are registered, or are being posted inline.
pub unsafe fn bytes<'a>(address: u64, len: usize) -> &'a mut [u8] {
    // SAFETY: registered memory is mapped, and a test has only one thread.
    unsafe { slice::from_raw_parts_mut(address as *mut u8, len) }
}

impl Network {
    pub fn install(&mut self, adapters: &[Adapter]) {
        self.host = self.adapters.len()..self.adapters.len() + adapters.len();
        self.adapters.extend(adapters);
    }

    pub fn new_handle(&mut self) -> u32 {
        self.handles += 1;
        self.handles
    }

    fn pair(&mut self, number: u32) -> &mut Pair {
        self.pairs.get_mut(&number).unwrap()
    }

    /// The adapter that a route from `from` leads to.
    pub fn resolve(&self, from: usize, route: &ibv_ah_attr) -> Verdict<usize> {
        require(route.port_num == PORT, "a route names its port")?;
        require(route.sl == self.classes.0, "a route has the service level")?;
        require(
            route.is_global == 0 || route.grh.traffic_class == self.classes.1,
            "a route has the traffic class",
        )?;
        let mut all = 0..self.adapters.len();
        if self.adapters[from].is_infiniband {
            return all.find(|&to| lid(to) == route.dlid).ok_or("InfiniBand routes by LID");
        }
        let is_global = route.is_global == 1 && route.grh.sgid_index == ROCE_GID;
        require(is_global && route.grh.hop_limit == 255, "RoCE needs a global route")?;
        // SAFETY: any bytes are a valid GID.
        let gid = Ipv6Addr::from(unsafe { route.grh.dgid.raw });
        all.find(|&to| routable_gid(to) == gid).ok_or("RoCE routes by GID")
    }

    pub fn add_pair(&mut self, pair: Pair) -> Verdict<u32> {
        let sharing = self.pairs.values().chain([&pair]).filter(|other| other.queue == pair.queue);
        let need: u32 = sharing.map(|pair| pair.cap.max_send_wr + pair.cap.max_recv_wr).sum();
        let shared = pair.shared.map_or(0, |queue| self.shared[&queue].size);
        let fits = need as usize + shared <= self.queues[&pair.queue].size;
        require(fits, "a completion queue holds every outstanding request")?;
        let number = self.new_handle();
        self.pairs.insert(number, pair);
        Ok(number)
    }

    pub fn modify(&mut self, number: u32, new: ibv_qp_attr) -> Verdict {
        let Pair { adapter, is_datagram, attributes: old, .. } = self.pairs[&number];
        let limits = self.adapters[adapter];
        let mut merged = ibv_qp_attr { qp_state: new.qp_state, ..old };
        match (old.qp_state, new.qp_state) {
            (IBV_QPS_RESET, IBV_QPS_INIT) => {
                require(new.port_num == PORT, "a queue pair names its port")?;
                let is_full_member = PARTITIONS[usize::from(new.pkey_index)] >> 15 == 1;
                require(is_full_member, "two limited members cannot talk")?;
                merged = new;
            }
            (IBV_QPS_INIT, IBV_QPS_RTR) | (IBV_QPS_RTR, IBV_QPS_RTS) if is_datagram => {}
            (IBV_QPS_INIT, IBV_QPS_RTR) => {
                let peer = self.adapters[self.resolve(adapter, &new.ah_attr)?];
                require(new.path_mtu <= limits.mtu.min(peer.mtu), "the MTU suits both ports")?;
                require(new.max_dest_rd_atomic <= limits.reads, "a responder has few READs")?;
                merged = ibv_qp_attr {
                    qp_access_flags: old.qp_access_flags,
                    pkey_index: old.pkey_index,
                    ..new
                };
            }
            (IBV_QPS_RTR, IBV_QPS_RTS) => {
                require(new.max_rd_atomic <= limits.reads, "a requester has few READs")?;
                require(new.retry_cnt < 7, "retries end")?;
                require(new.rnr_retry == 7, "a shared receive queue may be empty for long")?;
                (merged.max_rd_atomic, merged.sq_psn) = (new.max_rd_atomic, new.sq_psn);
            }
            (_, IBV_QPS_ERR) => self.events.push((adapter, IBV_EVENT_QP_LAST_WQE_REACHED, number)),
            (_, IBV_QPS_RESET) => {
                let pair = self.pair(number);
                (pair.receives, pair.posted, pair.slots_taken, pair.unannounced) =
                    Default::default();
                let queue = self.queues.get_mut(&self.pairs[&number].queue).unwrap();
                queue.entries.retain(|(entry, _)| entry.qp_num != number);
            }
            _ => return Err("a queue pair goes through its states in order"),
        }
        self.pair(number).attributes = merged;
        Ok(())
    }

    pub fn next_event(&mut self, adapter: usize) -> Result<(ibv_event_type, u32), i32> {
        if self.removed.contains(&adapter) {
            self.futile_calls += 1;
            return Err(libc::EIO);
        }
        let next = self.events.extract_if(.., |(its, ..)| *its == adapter).next();
        next.map(|(_, kind, number)| (kind, number)).ok_or(libc::EAGAIN)
    }

    fn allows(&self, adapter: usize, key: u32, at: u64, len: u32, access: u32) -> bool {
        self.regions.get(&key).is_some_and(|region| {
            let is_inside = region.range.start <= at && at + u64::from(len) <= region.range.end;
            region.adapter == adapter && is_inside && region.access & access == access
        })
    }

    pub fn post(&mut self, number: u32, work: Work) -> Verdict {
        let pair = &self.pairs[&number];
        require(pair.attributes.qp_state >= IBV_QPS_RTS, "only a ready pair sends")?;
        require(pair.slots_taken < pair.cap.max_send_wr as usize, "the send queue has a size")?;
        require(pair.unsignalled < MAX_UNSIGNALLED, "requests are signalled every few dozen")?;
        let inline = work.inline.as_ref().map_or(0, Vec::len);
        require(inline <= pair.cap.max_inline_data as usize, "inline data has a granted size")?;
        let peer = self.pairs.get(&pair.attributes.dest_qp_num);
        if let Some(Pair { attributes: theirs, adapter, .. }) = peer {
            let mine = &pair.attributes;
            require(theirs.qp_state >= IBV_QPS_RTR, "both pairs are ready before a request")?;
            require(mine.max_rd_atomic <= theirs.max_dest_rd_atomic, "READs are agreed")?;
            require((mine.sq_psn, mine.path_mtu) == (theirs.rq_psn, theirs.path_mtu), "one path")?;
            let limit =
                self.adapters[pair.adapter].max_transfer.min(self.adapters[*adapter].max_transfer);
            require(work.local.length <= limit, "a request suits both ports")?;
        }
        let pair = self.pair(number);
        pair.slots_taken += 1;
        let is_signalled = work.request.send_flags & IBV_SEND_SIGNALED != 0;
        pair.unsignalled = if is_signalled { 0 } else { pair.unsignalled + 1 };
        pair.posted.push(work);
        Ok(())
    }

    /// Carries out all that has been posted.
    pub fn run(&mut self) {
        let busy = self.pairs.iter().filter(|(_, pair)| !pair.posted.is_empty());
        for number in Vec::from_iter(busy.map(|(&number, _)| number)) {
            let ready = self.count_ready(number);
            let posted = Vec::from_iter(self.pair(number).posted.drain(..ready));
            let mut statuses = vec![IBV_WC_SUCCESS; posted.len()];
            // READs and atomics take effect as late as they may, and in the worst order.
            let mut late = Vec::new();
            for (index, work) in posted.iter().enumerate() {
                if work.request.send_flags & IBV_SEND_FENCE != 0 {
                    late.drain(..).rev().for_each(answer);
                }
                if let Err(status) = self.start(number, work, &mut late) {
                    self.pair(number).attributes.qp_state = IBV_QPS_ERR;
                    statuses[index] = status;
                }
            }
            late.drain(..).rev().for_each(answer);

            for (work, status) in posted.iter().zip(statuses) {
                self.pair(number).unannounced += 1;
                if status != IBV_WC_SUCCESS || work.request.send_flags & IBV_SEND_SIGNALED != 0 {
                    let entry = ibv_wc { wr_id: work.request.wr_id, status, ..Default::default() };
                    let slots = mem::take(&mut self.pair(number).unannounced);
                    self.complete(number, entry, slots);
                }
            }
        }
    }

    /// A SEND that finds no receive is tried again, and holds up what follows it.
    fn count_ready(&self, number: u32) -> usize {
        let Pair { posted, attributes, .. } = &self.pairs[&number];
        let peer = self
            .pairs
            .get(&attributes.dest_qp_num)
            .filter(|it| it.attributes.qp_state != IBV_QPS_ERR);
        let room = peer.and_then(|peer| peer.shared).filter(|_| attributes.qp_state != IBV_QPS_ERR);
        let mut sends =
            posted.iter().enumerate().filter(|(_, work)| work.request.opcode == IBV_WR_SEND);
        let refused = room.and_then(|queue| sends.nth(self.shared[&queue].posted.len()));
        refused.map_or(posted.len(), |(index, _)| index)
    }

    fn complete(&mut self, number: u32, entry: ibv_wc, slots: usize) {
        let queue = self.queues.get_mut(&self.pairs[&number].queue).unwrap();
        queue.entries.push_back((ibv_wc { qp_num: number, ..entry }, slots));
    }

    fn start<'a>(
        &mut self,
        number: u32,
        work: &'a Work,
        late: &mut Vec<&'a Work>,
    ) -> Result<(), ibv_wc_status> {
        let ensure = |holds: bool, status| holds.then_some(()).ok_or(status);
        let Pair { adapter, is_datagram, attributes, .. } = self.pairs[&number];
        let (Work { request, local, inline }, opcode) = (work, work.request.opcode);
        ensure(attributes.qp_state != IBV_QPS_ERR, IBV_WC_WR_FLUSH_ERR)?;
        let is_outbound = matches!(opcode, IBV_WR_SEND | IBV_WR_RDMA_WRITE);
        let access = if is_outbound { 0 } else { IBV_ACCESS_LOCAL_WRITE };
        let is_registered = self.allows(adapter, local.lkey, local.addr, local.length, access);
        ensure(is_registered || inline.is_some() && is_outbound, IBV_WC_LOC_PROT_ERR)?;
        let data = || match inline {
            Some(data) => data.clone(),
            // SAFETY: the bytes are registered.
            None => unsafe { bytes(local.addr, local.length as usize) }.to_vec(),
        };

        if is_datagram {
            // SAFETY: a datagram is addressed through this field.
            let to = unsafe { request.wr.ud };
            ensure(!mem::take(&mut self.has_no_route), IBV_WC_LOC_QP_OP_ERR)?;
            let is_lost = self.losses & 1 == 1;
            self.losses >>= 1;
            let peer = self.pairs.get(&to.remote_qpn);
            let takes_it = |Pair { attributes: theirs, .. }: &Pair| {
                (theirs.qp_state, theirs.qkey, theirs.pkey_index)
                    == (IBV_QPS_RTS, to.remote_qkey, attributes.pkey_index)
            };
            if !is_lost && peer.is_some_and(takes_it) {
                self.deliver(to.remote_qpn, &[&[0; 40], &data()[..]].concat());
            }
            return Ok(());
        }

        ensure(!mem::take(&mut self.is_out_of_sequence), IBV_WC_REM_INV_REQ_ERR)?;
        let peer = self.pairs.get(&attributes.dest_qp_num);
        let peer = peer.filter(|peer| peer.attributes.qp_state != IBV_QPS_ERR);
        let peer = peer.ok_or(IBV_WC_RETRY_EXC_ERR)?;
        // SAFETY: the opcode says which field is in use.
        let remote = unsafe {
            match opcode {
                IBV_WR_SEND => None,
                IBV_WR_RDMA_WRITE => Some((
                    request.wr.rdma.remote_addr,
                    request.wr.rdma.rkey,
                    IBV_ACCESS_REMOTE_WRITE,
                )),
                IBV_WR_RDMA_READ => Some((
                    request.wr.rdma.remote_addr,
                    request.wr.rdma.rkey,
                    IBV_ACCESS_REMOTE_READ,
                )),
                _ => Some((
                    request.wr.atomic.remote_addr,
                    request.wr.atomic.rkey,
                    IBV_ACCESS_REMOTE_ATOMIC,
                )),
            }
        };
        if let Some((address, key, access)) = remote {
            let is_open = peer.attributes.qp_access_flags & access != 0;
            let is_allowed = self.allows(peer.adapter, key, address, local.length, access);
            ensure(is_open && is_allowed, IBV_WC_REM_ACCESS_ERR)?;
            if opcode == IBV_WR_RDMA_WRITE {
                self.pair(number).invisible.push((address, data()));
                return Ok(());
            }
        }
        if local.length > 0 {
            for (address, data) in mem::take(&mut self.pair(number).invisible) {
                // SAFETY: the bytes were registered, and the tests never free memory.
                unsafe { bytes(address, data.len()) }.copy_from_slice(&data);
            }
        }
        if opcode == IBV_WR_SEND {
            return ensure(self.deliver(attributes.dest_qp_num, &data()), IBV_WC_RNR_RETRY_EXC_ERR);
        }
        late.push(work);
        Ok(())
    }

    /// Says whether a receive was posted that holds `data`.
    fn deliver(&mut self, to: u32, data: &[u8]) -> bool {
        let receives = match self.pairs[&to].shared {
            Some(queue) => &mut self.shared.get_mut(&queue).unwrap().posted,
            None => &mut self.pair(to).receives,
        };
        let Some((wr_id, into)) = receives.pop_front() else { return false };
        let (adapter, byte_len) = (self.pairs[&to].adapter, data.len() as u32);
        let fits = byte_len <= into.length
            && self.allows(adapter, into.lkey, into.addr, into.length, IBV_ACCESS_LOCAL_WRITE);
        if fits {
            // SAFETY: the bytes are registered.
            unsafe { bytes(into.addr, data.len()) }.copy_from_slice(data);
            self.complete(
                to,
                ibv_wc { wr_id, opcode: IBV_WC_RECV, byte_len, ..Default::default() },
                0,
            );
        }
        fits
    }
}

/// Applies a READ or an atomic whose keys have been checked.
fn answer(Work { request, local, .. }: &Work) {
    // SAFETY: both ends are registered, and the opcode says which field is in use.
    unsafe {
        let into = bytes(local.addr, local.length as usize);
        if request.opcode == IBV_WR_RDMA_READ {
            return into.copy_from_slice(bytes(request.wr.rdma.remote_addr, into.len()));
        }
        let atomic = request.wr.atomic;
        let word = &mut *(atomic.remote_addr as *mut u64);
        into.copy_from_slice(&word.to_ne_bytes());
        if request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD {
            *word = word.wrapping_add(atomic.compare_add);
        } else if *word == atomic.compare_add {
            *word = atomic.swap;
        }
    }
}
