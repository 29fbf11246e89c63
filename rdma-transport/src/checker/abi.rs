//! The C functions of libibverbs, over the checker's network.
#![allow(unsafe_op_in_unsafe_fn, reason = "each function takes the pointers that its manual names")]

use std::ffi::{c_int, c_uint, c_void};
use std::net::Ipv6Addr;
use std::os::fd::IntoRawFd;
use std::ptr;
use std::sync::LazyLock;

use rustix::event::{EventfdFlags, eventfd};

use super::network::*;
use crate::verbs::bindings::*;

pub static LIBRARY: LazyLock<Library> = LazyLock::new(|| Library {
    __library: libloading::os::unix::Library::this().into(),
    ibv_get_device_list: device_list,
    ibv_free_device_list: ignore,
    ibv_open_device: open_device,
    ibv_close_device: close_device,
    ibv_get_async_event: async_event,
    ibv_ack_async_event: ignore,
    ibv_query_device: query_device,
    ibv_query_port: query_port,
    _ibv_query_gid_ex: query_gid,
    ibv_alloc_pd: alloc_pd,
    ibv_dealloc_pd: free,
    ibv_query_pkey: query_pkey,
    ibv_reg_mr_iova2: reg_mr,
    ibv_create_srq: create_srq,
    ibv_destroy_srq: free,
    ibv_dereg_mr: dereg_mr,
    ibv_create_comp_channel: create_channel,
    ibv_destroy_comp_channel: destroy_channel,
    ibv_create_cq: create_cq,
    ibv_destroy_cq: free,
    ibv_get_cq_event: no_cq_event,
    ibv_ack_cq_events: ack_cq_events,
    ibv_create_qp: create_qp,
    ibv_modify_qp: modify_qp,
    ibv_destroy_qp: destroy_qp,
    ibv_create_ah: create_ah,
    ibv_destroy_ah: destroy_ah,
    ibv_fork_init: zero,
    ibv_is_fork_initialized: zero,
});

fn boxed<T>(object: T) -> *mut T {
    Box::into_raw(Box::new(object))
}

/// A panic cannot cross a C function, so a broken rule is printed and the call refused.
fn code(verdict: Verdict) -> c_int {
    verdict.inspect_err(|rule| eprintln!("broken rule: {rule}")).map_or(libc::EINVAL, |()| 0)
}

fn object<T>(verdict: Verdict<T>) -> *mut T {
    verdict.map_or_else(|rule| refuse(code(Err(rule))), boxed)
}

fn refuse<T>(errno: c_int) -> *mut T {
    // SAFETY: the location is this thread's own.
    unsafe { *libc::__errno_location() = errno };
    ptr::null_mut()
}

fn silent_descriptor() -> c_int {
    eventfd(0, EventfdFlags::CLOEXEC).unwrap().into_raw_fd()
}

/// A device, and which adapter it is.
#[repr(C)]
struct Listed(ibv_device, usize);

unsafe fn adapter_of(context: *mut ibv_context) -> (usize, Adapter) {
    let index = (*(*context).device.cast::<Listed>()).1;
    (index, with_network(|network| network.adapters[index]))
}

extern "C" fn zero<T: Default>() -> T {
    T::default()
}

extern "C" fn ignore<T>(_: *mut T) {}

unsafe extern "C" fn free<T>(object: *mut T) -> c_int {
    drop(Box::from_raw(object));
    0
}

unsafe extern "C" fn device_list(count: *mut c_int) -> *mut *mut ibv_device {
    with_network(|network| {
        let list = Vec::from_iter(network.host.clone().map(|index| {
            let mut device = ibv_device { transport_type: IBV_TRANSPORT_IB, ..Default::default() };
            let name = network.adapters[index].name.bytes();
            device.name.iter_mut().zip(name).for_each(|(to, from)| *to = from as _);
            boxed(Listed(device, index)).cast()
        }));
        *count = list.len() as c_int;
        list.leak().as_mut_ptr()
    })
}

extern "C" fn open_device(device: *mut ibv_device) -> *mut ibv_context {
    let ops = ibv_context_ops {
        poll_cq: Some(poll_cq),
        post_send: Some(post_send),
        post_recv: Some(post_recv),
        post_srq_recv: Some(post_srq_recv),
        ..Default::default()
    };
    boxed(ibv_context { device, ops, async_fd: silent_descriptor(), ..Default::default() })
}

unsafe extern "C" fn close_device(context: *mut ibv_context) -> c_int {
    libc::close((*context).async_fd);
    free(context)
}

unsafe extern "C" fn async_event(context: *mut ibv_context, out: *mut ibv_async_event) -> c_int {
    let (adapter, _) = adapter_of(context);
    match with_network(|network| network.next_event(adapter)) {
        Ok((event_type, number)) => {
            (*out).event_type = event_type;
            match event_type {
                IBV_EVENT_PORT_ERR => (*out).element.port_num = number as c_int,
                _ => (*out).element.qp = boxed(ibv_qp { qp_num: number, ..Default::default() }),
            }
            0
        }
        Err(errno) => {
            refuse::<()>(errno);
            -1
        }
    }
}

unsafe extern "C" fn query_pkey(
    _: *mut ibv_context,
    _: u8,
    index: c_int,
    out: *mut __be16,
) -> c_int {
    *out = PARTITIONS[index as usize].to_be();
    0
}

unsafe extern "C" fn query_device(context: *mut ibv_context, out: *mut ibv_device_attr) -> c_int {
    let (_, adapter) = adapter_of(context);
    *out = ibv_device_attr {
        max_mr_size: u64::MAX,
        max_cqe: MAX_COMPLETIONS as c_int,
        max_qp_rd_atom: adapter.reads.into(),
        max_qp_init_rd_atom: adapter.reads.into(),
        atomic_cap: if adapter.has_atomics { IBV_ATOMIC_HCA } else { IBV_ATOMIC_NONE },
        phys_port_cnt: PORT,
        ..Default::default()
    };
    0
}

unsafe extern "C" fn query_port(
    context: *mut ibv_context,
    port: u8,
    out: *mut _compat_ibv_port_attr,
) -> c_int {
    let (index, adapter) = adapter_of(context);
    let (link_layer, lid) = match adapter.is_infiniband {
        true => (IBV_LINK_LAYER_INFINIBAND, lid(index)),
        false => (IBV_LINK_LAYER_ETHERNET, 0),
    };
    *out.cast() = ibv_port_attr {
        state: if port == PORT { adapter.port_state } else { IBV_PORT_DOWN },
        active_mtu: adapter.mtu,
        gid_tbl_len: 8,
        pkey_tbl_len: PARTITIONS.len() as u16,
        max_msg_sz: adapter.max_transfer,
        lid,
        link_layer: link_layer as u8,
        ..Default::default()
    };
    0
}

unsafe extern "C" fn query_gid(
    context: *mut ibv_context,
    _port: u32,
    gid_index: u32,
    out: *mut ibv_gid_entry,
    _flags: u32,
    _size: usize,
) -> c_int {
    let (index, adapter) = adapter_of(context);
    let link_local = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, lid(index));
    let (gid, gid_type) = match (adapter.is_infiniband, gid_index as u8) {
        (true, 0) => (link_local, IBV_GID_TYPE_IB),
        (false, 0) => (link_local, IBV_GID_TYPE_ROCE_V2),
        (false, ROCE_GID) => (routable_gid(index), IBV_GID_TYPE_ROCE_V2),
        _ => return libc::ENODATA,
    };
    *out = ibv_gid_entry { gid: ibv_gid { raw: gid.octets() }, gid_type, ..Default::default() };
    0
}

extern "C" fn alloc_pd(context: *mut ibv_context) -> *mut ibv_pd {
    boxed(ibv_pd { context, handle: 0 })
}

unsafe extern "C" fn reg_mr(
    pd: *mut ibv_pd,
    start: *mut c_void,
    len: usize,
    iova: u64,
    access: c_uint,
) -> *mut ibv_mr {
    let (adapter, start) = (adapter_of((*pd).context).0, start as u64);
    let region = Region { adapter, range: start..start + len as u64, access };
    object(with_network(|network| {
        require(len > 0, "a region is not empty")?;
        require(iova == start, "requests name memory by its own addresses")?;
        let is_relaxed = access & IBV_ACCESS_RELAXED_ORDERING != 0;
        require(!is_relaxed || access & IBV_ACCESS_REMOTE_WRITE == 0, "a window may be polled")?;
        let key = network.new_handle();
        network.regions.insert(key, region);
        Ok(ibv_mr { lkey: key, rkey: key, ..Default::default() })
    }))
}

unsafe extern "C" fn dereg_mr(region: *mut ibv_mr) -> c_int {
    with_network(|network| network.regions.remove(&(*region).lkey));
    free(region)
}

extern "C" fn create_channel(context: *mut ibv_context) -> *mut ibv_comp_channel {
    boxed(ibv_comp_channel { context, fd: silent_descriptor(), refcnt: 0 })
}

unsafe extern "C" fn destroy_channel(channel: *mut ibv_comp_channel) -> c_int {
    libc::close((*channel).fd);
    free(channel)
}

extern "C" fn no_cq_event(
    _: *mut ibv_comp_channel,
    _: *mut *mut ibv_cq,
    _: *mut *mut c_void,
) -> c_int {
    -1
}

extern "C" fn ack_cq_events(_: *mut ibv_cq, _: c_uint) {}

extern "C" fn create_cq(
    _: *mut ibv_context,
    size: c_int,
    _: *mut c_void,
    _: *mut ibv_comp_channel,
    _: c_int,
) -> *mut ibv_cq {
    object(with_network(|network| {
        require(size as usize <= MAX_COMPLETIONS, "a completion queue has a largest size")?;
        let handle = network.new_handle();
        network.queues.insert(handle, Queue { size: size as usize, ..Queue::default() });
        Ok(ibv_cq { handle, ..Default::default() })
    }))
}

unsafe extern "C" fn poll_cq(queue: *mut ibv_cq, limit: c_int, out: *mut ibv_wc) -> c_int {
    with_network(|network| {
        network.run();
        let entries = &mut network.queues.get_mut(&(*queue).handle).unwrap().entries;
        let count = entries.len().min(limit as usize);
        for (index, (entry, slots)) in entries.drain(..count).enumerate() {
            network.pairs.get_mut(&entry.qp_num).unwrap().slots_taken -= slots;
            out.add(index).write(entry);
        }
        count as c_int
    })
}

unsafe extern "C" fn create_qp(pd: *mut ibv_pd, request: *mut ibv_qp_init_attr) -> *mut ibv_qp {
    let ((adapter, limits), request) = (adapter_of((*pd).context), &mut *request);
    let is_datagram = request.qp_type == IBV_QPT_UD;
    if !is_datagram && !limits.has_reliable {
        return refuse(libc::EOPNOTSUPP);
    }
    if request.cap.max_inline_data > limits.inline {
        return refuse(libc::EINVAL);
    }
    request.cap.max_inline_data = request.cap.max_inline_data.min(limits.inline / 2);
    let queue = (*request.send_cq).handle;
    let shared = request.srq.as_ref().map(|it| it.handle);
    let pair = Pair { adapter, queue, shared, is_datagram, cap: request.cap, ..Pair::default() };
    let number = with_network(|network| network.add_pair(pair));
    object(number.map(|qp_num| ibv_qp { qp_num, ..Default::default() }))
}

unsafe extern "C" fn modify_qp(pair: *mut ibv_qp, attributes: *mut ibv_qp_attr, _: c_int) -> c_int {
    code(with_network(|network| network.modify((*pair).qp_num, *attributes)))
}

unsafe extern "C" fn destroy_qp(pair: *mut ibv_qp) -> c_int {
    let number = (*pair).qp_num;
    with_network(|network| {
        // As mlx5 does, throw away the pair's completions.
        let queue = network.pairs.remove(&number).unwrap().queue;
        network.queues.get_mut(&queue).unwrap().entries.retain(|(entry, _)| entry.qp_num != number);
    });
    free(pair)
}

/// Another thread makes it, so its route is checked when it is used.
#[repr(C)]
struct Address(ibv_ah, ibv_ah_attr);

unsafe extern "C" fn create_ah(_: *mut ibv_pd, route: *mut ibv_ah_attr) -> *mut ibv_ah {
    boxed(Address(ibv_ah::default(), *route)).cast()
}

unsafe extern "C" fn destroy_ah(address: *mut ibv_ah) -> c_int {
    free(address.cast::<Address>())
}

unsafe extern "C" fn create_srq(_: *mut ibv_pd, request: *mut ibv_srq_init_attr) -> *mut ibv_srq {
    let size = (*request).attr.max_wr as usize;
    with_network(|network| {
        let handle = network.new_handle();
        network.shared.insert(handle, Receives { size, ..Receives::default() });
        boxed(ibv_srq { handle, ..Default::default() })
    })
}

unsafe extern "C" fn post_srq_recv(
    queue: *mut ibv_srq,
    request: *mut ibv_recv_wr,
    _: *mut *mut ibv_recv_wr,
) -> c_int {
    code(with_network(|network| {
        let Receives { size, posted } = network.shared.get_mut(&(*queue).handle).unwrap();
        posted.push_back(((*request).wr_id, *(*request).sg_list));
        require(posted.len() <= *size, "the shared receive queue has a size")
    }))
}

unsafe extern "C" fn post_send(
    pair: *mut ibv_qp,
    mut next: *mut ibv_send_wr,
    _: *mut *mut ibv_send_wr,
) -> c_int {
    let number = (*pair).qp_num;
    code(with_network(|network| {
        let mut chain = Vec::new();
        while let Some(&request) = next.as_ref() {
            let local = *request.sg_list;
            let is_inline = request.send_flags & IBV_SEND_INLINE != 0;
            let inline = is_inline.then(|| bytes(local.addr, local.length as usize).to_vec());
            if let Pair { is_datagram: true, adapter, .. } = network.pairs[&number] {
                network.resolve(adapter, &(*request.wr.ud.ah.cast::<Address>()).1)?;
            }
            network.post(number, Work { request, local, inline })?;
            chain.push((request.opcode, request.send_flags));
            next = request.next;
        }
        if !network.pairs[&number].is_datagram {
            network.chains.push(chain);
        }
        Ok(())
    }))
}

unsafe extern "C" fn post_recv(
    pair: *mut ibv_qp,
    request: *mut ibv_recv_wr,
    _: *mut *mut ibv_recv_wr,
) -> c_int {
    code(with_network(|network| {
        let pair = network.pairs.get_mut(&(*pair).qp_num).unwrap();
        pair.receives.push_back(((*request).wr_id, *(*request).sg_list));
        require(
            pair.receives.len() <= pair.cap.max_recv_wr as usize,
            "the receive queue has a size",
        )
    }))
}
