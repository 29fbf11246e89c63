//! Queue pairs, reliable and datagram, and the addresses that they send to.

use std::io;
use std::net::Ipv6Addr;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use super::bindings::*;
use super::{CompletionQueue, Device, ReceiveQueue, made, status};

/// Each try waits 4.096 µs × 2^15, so a cut shows after a second. A false alarm costs only a reconnection.
const ACK_TIMEOUT: u8 = 15;
/// 7 would retry for ever on soft-RoCE, and a dead peer would never show.
const RETRIES: u8 = 6;
/// A shared receive queue may be empty for as long as its process is stopped. 7 means for ever.
const NOT_READY_RETRIES: u8 = 7;
/// 1.28 ms between those tries.
const NOT_READY_DELAY: u8 = 14;

/// Where a queue pair is attached.
#[derive(Clone, Copy)]
pub struct Port {
    pub number: u8,
    /// An index of the port's partition table.
    pub partition: u16,
}

/// How packets get from a local port to a peer's.
#[derive(Clone, Copy)]
pub struct Route {
    pub port: u8,
    pub lid: u16,
    /// The index of the local GID, and the peer's GID, where packets need a global header.
    pub global: Option<(u8, Ipv6Addr)>,
    pub service_level: u8,
    pub traffic_class: u8,
}

impl Route {
    fn attributes(self) -> ibv_ah_attr {
        let mut attributes = ibv_ah_attr {
            port_num: self.port,
            dlid: self.lid,
            sl: self.service_level,
            ..Default::default()
        };
        if let Some((sgid_index, gid)) = self.global {
            attributes.is_global = 1;
            // The hop limit becomes the IP time to live.
            attributes.grh = ibv_global_route {
                dgid: ibv_gid { raw: gid.octets() },
                sgid_index,
                hop_limit: u8::MAX,
                traffic_class: self.traffic_class,
                ..Default::default()
            };
        }
        attributes
    }
}

impl Port {
    fn attributes(self) -> ibv_qp_attr {
        ibv_qp_attr { port_num: self.number, pkey_index: self.partition, ..Default::default() }
    }
}

/// What the two ends of a reliable connection have agreed.
pub struct Path {
    pub route: Route,
    pub mtu: ibv_mtu,
    /// How many READs and atomics may be under way in each direction.
    pub reads: u8,
    pub remote_number: u32,
    pub remote_sequence: u32,
    pub local_sequence: u32,
}

/// What a queue pair is asked to hold.
#[derive(Clone, Copy)]
pub struct Capacity {
    pub sends: usize,
    pub receives: usize,
    pub inline: usize,
}

impl Capacity {
    /// Failed and flushed requests complete even when unsignalled, so every one counts.
    pub fn completions(self) -> usize {
        self.sends + self.receives
    }
}

pub struct QueuePair {
    completions: Arc<CompletionQueue>,
    _receives: Option<Arc<ReceiveQueue>>,
    pair: NonNull<ibv_qp>,
    pub number: u32,
    /// The most bytes that a request may carry inline.
    pub inline: usize,
}

// SAFETY: libibverbs lets any thread use a queue pair.
unsafe impl Send for QueuePair {}

impl QueuePair {
    /// A reliable queue pair that awaits [`connect`](Self::connect).
    pub fn reliable(
        completions: &Arc<CompletionQueue>,
        receives: Option<&Arc<ReceiveQueue>>,
        capacity: Capacity,
        port: Port,
        access: ibv_access_flags,
    ) -> io::Result<Self> {
        let pair = Self::new(completions, receives, IBV_QPT_RC, capacity)?;
        let init = ibv_qp_attr { qp_access_flags: access, ..port.attributes() };
        pair.enter(IBV_QPS_INIT, init, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)?;
        Ok(pair)
    }

    /// A datagram queue pair that awaits [`start`](Self::start).
    pub fn datagram(completions: &Arc<CompletionQueue>, capacity: Capacity) -> io::Result<Self> {
        Self::new(completions, None, IBV_QPT_UD, capacity)
    }

    /// Empties a datagram queue pair, and makes it ready for packets that carry `qkey`.
    pub fn start(&self, port: Port, qkey: u32) -> io::Result<()> {
        self.enter(IBV_QPS_RESET, ibv_qp_attr::default(), 0)?;
        let init = ibv_qp_attr { qkey, ..port.attributes() };
        self.enter(IBV_QPS_INIT, init, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY)?;
        self.enter(IBV_QPS_RTR, ibv_qp_attr::default(), 0)?;
        self.enter(IBV_QPS_RTS, ibv_qp_attr::default(), IBV_QP_SQ_PSN)
    }

    fn new(
        completions: &Arc<CompletionQueue>,
        receives: Option<&Arc<ReceiveQueue>>,
        qp_type: ibv_qp_type,
        capacity: Capacity,
    ) -> io::Result<Self> {
        let Device { library, domain, .. } = &**completions.device();
        let queue = completions.queue.as_ptr();
        // No attribute reports the inline limit, so ask for less until the device agrees.
        let mut inline = capacity.inline;
        loop {
            let cap = ibv_qp_cap {
                max_send_wr: capacity.sends as u32,
                max_recv_wr: capacity.receives as u32,
                max_send_sge: 1,
                max_recv_sge: 1,
                max_inline_data: inline as u32,
            };
            let mut request = ibv_qp_init_attr {
                send_cq: queue,
                recv_cq: queue,
                srq: receives.map_or(ptr::null_mut(), |it| it.queue.as_ptr()),
                cap,
                qp_type,
                ..Default::default()
            };
            // SAFETY: the domain and the queue are live, and of one device.
            match made(unsafe { (library.ibv_create_qp)(domain.as_ptr(), &mut request) }) {
                Ok(pair) => {
                    // SAFETY: the pair was just made.
                    let number = unsafe { (*pair.as_ptr()).qp_num };
                    let inline = request.cap.max_inline_data as usize;
                    let (completions, _receives) = (completions.clone(), receives.cloned());
                    return Ok(Self { completions, _receives, pair, number, inline });
                }
                Err(_) if inline > 0 => inline /= 2,
                Err(cause) => return Err(cause),
            }
        }
    }

    pub fn connect(&self, path: &Path) -> io::Result<()> {
        let attributes = ibv_qp_attr {
            ah_attr: path.route.attributes(),
            path_mtu: path.mtu,
            dest_qp_num: path.remote_number,
            rq_psn: path.remote_sequence,
            max_dest_rd_atomic: path.reads,
            min_rnr_timer: NOT_READY_DELAY,
            sq_psn: path.local_sequence,
            max_rd_atomic: path.reads,
            timeout: ACK_TIMEOUT,
            retry_cnt: RETRIES,
            rnr_retry: NOT_READY_RETRIES,
            ..Default::default()
        };
        let route = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN;
        let receiving = IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
        self.enter(IBV_QPS_RTR, attributes, route | receiving)?;
        let retries = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
        self.enter(IBV_QPS_RTS, attributes, IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | retries)
    }

    /// Stops all traffic. What has completed stays in the completion queue.
    pub fn halt(&self) {
        // This fails only when the device has, and then nothing moves anyway.
        _ = self.enter(IBV_QPS_ERR, ibv_qp_attr::default(), 0);
    }

    fn enter(
        &self,
        qp_state: ibv_qp_state,
        attributes: ibv_qp_attr,
        mask: ibv_qp_attr_mask,
    ) -> io::Result<()> {
        let mut attributes = ibv_qp_attr { qp_state, ..attributes };
        let modify = self.completions.device().library.ibv_modify_qp;
        // SAFETY: the pair is live.
        status(unsafe { modify(self.pair.as_ptr(), &mut attributes, (mask | IBV_QP_STATE) as _) })
    }

    /// # Safety
    ///
    /// `first` starts a valid chain. The memory that it names stays valid until each request has
    /// completed or the pair is dropped.
    pub unsafe fn post_sends(&self, first: *mut ibv_send_wr) -> io::Result<()> {
        let post = self.completions.device().ops().post_send.ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: the caller vouches for the chain.
        status(unsafe { post(self.pair.as_ptr(), first, &mut ptr::null_mut()) })
    }

    /// # Safety
    ///
    /// The device may write to `into` until the request has completed or the pair is dropped.
    pub unsafe fn post_receive(&self, wr_id: u64, mut into: ibv_sge) -> io::Result<()> {
        let post = self.completions.device().ops().post_recv.ok_or(io::ErrorKind::Unsupported)?;
        let mut request =
            ibv_recv_wr { wr_id, next: ptr::null_mut(), sg_list: &mut into, num_sge: 1 };
        // SAFETY: the caller vouches for the memory.
        status(unsafe { post(self.pair.as_ptr(), &mut request, &mut ptr::null_mut()) })
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        // SAFETY: the pair is live, and every event about it that was taken has been acknowledged.
        unsafe { (self.completions.device().library.ibv_destroy_qp)(self.pair.as_ptr()) };
    }
}

/// A route, as a datagram names it.
pub struct AddressHandle {
    device: Arc<Device>,
    handle: NonNull<ibv_ah>,
}

// SAFETY: libibverbs lets any thread use an address handle.
unsafe impl Send for AddressHandle {}

impl AddressHandle {
    /// On RoCE this waits, for up to a second, while the kernel resolves the neighbour.
    pub fn new(device: &Arc<Device>, route: Route) -> io::Result<Self> {
        let create = device.library.ibv_create_ah;
        // SAFETY: the domain is live.
        let handle = made(unsafe { create(device.domain.as_ptr(), &mut route.attributes()) })?;
        Ok(Self { device: device.clone(), handle })
    }

    pub fn as_ptr(&self) -> *mut ibv_ah {
        self.handle.as_ptr()
    }
}

impl Drop for AddressHandle {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and whoever posted with it kept it for long enough.
        unsafe { (self.device.library.ibv_destroy_ah)(self.handle.as_ptr()) };
    }
}
