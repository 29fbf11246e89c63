//! The committed bindings against the installed header, with the C compiler as the judge.

#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks, unsafe_op_in_unsafe_fn)]
#[path = "../src/verbs/bindings.rs"]
mod bindings;

use std::mem::offset_of;
use std::process::Command;
use std::{env, fs};

use bindings::*;

/// C expressions about each type and field, with the value that Rust gives them.
macro_rules! layouts {
    ($($tag:ident $name:ident { $($($field:ident).+),* })*) => {{
        let mut facts = Vec::new();
        $(
            let name = stringify!($tag $name);
            facts.push((format!("sizeof({name})"), size_of::<$name>()));
            facts.push((format!("_Alignof({name})"), align_of::<$name>()));
            $(
                let field = stringify!($($field).+);
                facts.push((format!("offsetof({name}, {field})"), offset_of!($name, $($field).+)));
            )*
        )*
        facts
    }};
}

/// Every type and field that the transport touches.
fn layouts() -> Vec<(String, usize)> {
    layouts! {
        union ibv_gid { raw }
        struct ibv_gid_entry { gid, gid_type }
        struct ibv_device { transport_type, name }
        struct ibv_context { async_fd, ops.poll_cq, ops.req_notify_cq, ops.post_send, ops.post_recv }
        struct ibv_device_attr {
            max_mr_size, vendor_id, max_cqe, max_qp_rd_atom, max_qp_init_rd_atom, atomic_cap,
            phys_port_cnt
        }
        struct ibv_port_attr { state, active_mtu, gid_tbl_len, max_msg_sz, lid, link_layer, flags }
        struct ibv_async_event { element.qp, event_type }
        struct ibv_mr { lkey, rkey }
        struct ibv_comp_channel { fd }
        struct ibv_qp { qp_num }
        struct ibv_wc { wr_id, status, opcode, byte_len }
        struct ibv_ah_attr { grh.dgid, grh.sgid_index, grh.hop_limit, dlid, is_global, port_num }
        struct ibv_qp_init_attr {
            send_cq, recv_cq, cap.max_send_wr, cap.max_recv_wr, cap.max_send_sge, cap.max_recv_sge,
            cap.max_inline_data, qp_type
        }
        struct ibv_qp_attr {
            qp_state, path_mtu, qkey, rq_psn, sq_psn, dest_qp_num, qp_access_flags, ah_attr,
            pkey_index, max_rd_atomic, max_dest_rd_atomic, min_rnr_timer, port_num, timeout,
            retry_cnt, rnr_retry
        }
        struct ibv_sge { addr, length, lkey }
        struct ibv_recv_wr { wr_id, next, sg_list, num_sge }
        struct ibv_send_wr {
            wr_id, next, sg_list, num_sge, opcode, send_flags, wr.rdma.remote_addr, wr.rdma.rkey,
            wr.atomic.remote_addr, wr.atomic.compare_add, wr.atomic.swap, wr.atomic.rkey,
            wr.ud.ah, wr.ud.remote_qpn, wr.ud.remote_qkey
        }
    }
}

/// Every constant in the bindings, with its value.
fn constants() -> Vec<(&'static str, &'static str)> {
    let declarations = include_str!("../src/verbs/bindings.rs").split("pub const ").skip(1);
    let parse = |declaration: &'static str| {
        let (name, rest) = declaration.split_once(':')?;
        Some((name, rest.split_once('=')?.1.split_once(';')?.0.trim()))
    };
    declarations.map(|declaration| parse(declaration).unwrap()).collect()
}

#[test]
#[ignore = "needs infiniband/verbs.h, from libibverbs-dev"]
fn the_bindings_match_the_installed_header() {
    let constants = constants();
    assert!(constants.contains(&("IBV_WR_RDMA_READ", "4")));
    let layouts = layouts().into_iter().map(|(fact, value)| format!("{fact} == {value}"));
    let constants = constants.into_iter().map(|(name, value)| format!("{name} == {value}"));
    let mut source = "#include <stddef.h>\n#include <infiniband/verbs.h>\n".to_owned();
    source.extend(
        layouts.chain(constants).map(|fact| format!("_Static_assert({fact}, \"{fact}\");\n")),
    );

    let file = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
    fs::write(&file, source).unwrap();
    let compiler = env::var_os("CC").unwrap_or("cc".into());
    let output = Command::new(compiler).arg("-fsyntax-only").arg(file.path()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
