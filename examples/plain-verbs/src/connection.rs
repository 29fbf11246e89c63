//! One reliable queue pair and one registered buffer, through `rdma-sys`.
//!
//! The objects of libibverbs are left for the end of the process to free.

use std::ffi::{CStr, CString};
use std::io;
use std::mem::zeroed;
use std::ops::Range;
use std::ptr::null_mut;

use anyhow::{Context, Result, ensure};
use farwin_proto::v1::{QueuePair, VerbsAdmission};
use rdma_sys::*;

const FIRST_PSN: u32 = 1;

pub struct Port {
    pub device: CString,
    pub number: u8,
    pub gid_index: u8,
    pub gid: [u8; 16],
}

pub struct Connection {
    port: Port,
    attributes: ibv_port_attr,
    pair: *mut ibv_qp,
    region: *mut ibv_mr,
    buffer: *mut [u8],
}

impl Connection {
    pub fn new(port: Port, buffer: Vec<u8>) -> Result<Self> {
        let buffer = Box::into_raw(buffer.into_boxed_slice());
        // SAFETY: each object is checked before it is used, and none is ever freed. Zeros are valid
        // for the structures, and the list has `count` devices.
        unsafe {
            let mut count = 0;
            let list = made(ibv_get_device_list(&mut count))?;
            let mut devices = std::slice::from_raw_parts(list, count as usize).iter();
            let device = devices
                .find(|&&device| CStr::from_ptr(ibv_get_device_name(device)) == &*port.device);
            let context = made(ibv_open_device(*device.context("the device has gone")?))?;
            let mut attributes = zeroed();
            done(___ibv_query_port(context, port.number, &mut attributes))?;

            let domain = made(ibv_alloc_pd(context))?;
            let access = ibv_access_flags::IBV_ACCESS_LOCAL_WRITE.0 as i32;
            let region = made(ibv_reg_mr(domain, buffer.cast(), buffer.len(), access))?;
            let queue = made(ibv_create_cq(context, 2, null_mut(), null_mut(), 0))?;
            let cap = ibv_qp_cap {
                max_send_wr: 1,
                max_recv_wr: 1,
                max_send_sge: 1,
                max_recv_sge: 1,
                max_inline_data: 0,
            };
            let mut wanted = ibv_qp_init_attr {
                send_cq: queue,
                recv_cq: queue,
                cap,
                qp_type: ibv_qp_type::IBV_QPT_RC,
                sq_sig_all: 1,
                ..zeroed()
            };
            let pair = made(ibv_create_qp(domain, &mut wanted))?;
            Ok(Self { port, attributes, pair, region, buffer })
        }
    }

    pub fn describe(&self) -> QueuePair {
        QueuePair {
            gid: self.port.gid.to_vec().into(),
            lid: self.attributes.lid.into(),
            // SAFETY: the pair is never freed.
            number: unsafe { (*self.pair).qp_num },
            first_psn: FIRST_PSN,
            mtu: 128 << self.attributes.active_mtu,
        }
    }

    pub fn connect(&mut self, owner: &QueuePair) -> Result<()> {
        use ibv_qp_attr_mask as Mask;
        use ibv_qp_state::*;
        // SAFETY: zeros are valid for the structure.
        let mut pair: ibv_qp_attr = unsafe { zeroed() };
        (pair.port_num, pair.ah_attr.port_num) = (self.port.number, self.port.number);
        (pair.ah_attr.dlid, pair.ah_attr.is_global) = (owner.lid.try_into()?, 1);
        pair.ah_attr.grh.dgid.raw = owner.gid[..].try_into()?;
        (pair.ah_attr.grh.sgid_index, pair.ah_attr.grh.hop_limit) = (self.port.gid_index, u8::MAX);
        pair.path_mtu = (owner.mtu / 128).checked_ilog2().context("the MTU is too small")?;
        (pair.dest_qp_num, pair.rq_psn, pair.sq_psn) = (owner.number, owner.first_psn, FIRST_PSN);
        (pair.max_rd_atomic, pair.timeout, pair.retry_cnt, pair.rnr_retry) = (1, 17, 6, 6);

        let route =
            Mask::IBV_QP_AV | Mask::IBV_QP_PATH_MTU | Mask::IBV_QP_DEST_QPN | Mask::IBV_QP_RQ_PSN;
        let retries = Mask::IBV_QP_TIMEOUT | Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY;
        for (state, mask) in [
            (IBV_QPS_INIT, Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS),
            (IBV_QPS_RTR, route | Mask::IBV_QP_MAX_DEST_RD_ATOMIC | Mask::IBV_QP_MIN_RNR_TIMER),
            (IBV_QPS_RTS, retries | Mask::IBV_QP_SQ_PSN | Mask::IBV_QP_MAX_QP_RD_ATOMIC),
        ] {
            pair.qp_state = state;
            // SAFETY: the pair is never freed.
            done(unsafe {
                ibv_modify_qp(self.pair, &mut pair, (mask | Mask::IBV_QP_STATE).0 as i32)
            })?;
        }
        Ok(())
    }

    /// Writes or reads the start of the window, from or to `range` of the buffer, and waits.
    pub fn transfer(
        &mut self,
        opcode: ibv_wr_opcode::Type,
        range: Range<usize>,
        window: &VerbsAdmission,
    ) -> Result<()> {
        let piece = &self.buffer()[range];
        // SAFETY: the piece is registered, and is not touched until the request has completed. Zeros
        // are valid for the structures.
        unsafe {
            let mut piece = ibv_sge {
                addr: piece.as_ptr() as u64,
                length: piece.len().try_into()?,
                lkey: (*self.region).lkey,
            };
            let wr = wr_t { rdma: rdma_t { remote_addr: window.address, rkey: window.rkey } };
            let mut request =
                ibv_send_wr { sg_list: &mut piece, num_sge: 1, opcode, wr, ..zeroed() };
            done(ibv_post_send(self.pair, &mut request, &mut null_mut()))?;
            let mut completion: ibv_wc = zeroed();
            let found =
                std::iter::repeat_with(|| ibv_poll_cq((*self.pair).send_cq, 1, &mut completion))
                    .find(|&found| found != 0);
            ensure!(found == Some(1), "the completion queue has failed");
            let status = CStr::from_ptr(ibv_wc_status_str(completion.status)).to_string_lossy();
            ensure!(completion.status == ibv_wc_status::IBV_WC_SUCCESS, "{status}");
        }
        Ok(())
    }

    pub fn buffer(&self) -> &[u8] {
        // SAFETY: it is never freed, and the device writes it only within `transfer`.
        unsafe { &*self.buffer }
    }
}

fn made<T>(object: *mut T) -> io::Result<*mut T> {
    if object.is_null() { Err(io::Error::last_os_error()) } else { Ok(object) }
}

fn done(status: i32) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(status)) }
}
