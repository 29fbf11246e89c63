//! Writes and reads a named window with plain verbs. `docs/named-windows.md` has the handshake.
//!
//! Usage: `plain-verbs NAME TEXT`, with `FARWIN_COORDINATOR` and `FARWIN_TOKEN` set.

mod connection;

use std::env;

use anyhow::{Context, Result, bail, ensure};
use connection::{Connection, Port};
use farwin_proto::Token;
use farwin_proto::v1::names_client::NamesClient;
use farwin_proto::v1::{OpenRequest, open_request, visit_event};
use rdma_sys::ibv_wr_opcode::{IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE};
use tonic::transport::Endpoint;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let [_, name, text] = &env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: plain-verbs NAME TEXT")
    };
    let address = env::var("FARWIN_COORDINATOR").context("FARWIN_COORDINATOR")?;
    let token = Token::new(&env::var("FARWIN_TOKEN").context("FARWIN_TOKEN")?)?;

    // The registered buffer has the text, and room to read it back.
    let len = text.len();
    let mut connection =
        Connection::new(choose_port()?, [text.as_bytes(), &vec![0; len]].concat())?;

    let guest = Some(open_request::Guest::Verbs(connection.describe()));
    let mut request = tonic::Request::new(OpenRequest { name: name.clone(), generation: 0, guest });
    token.present(request.metadata_mut());
    let channel = Endpoint::from_shared(format!("http://{address}"))?.connect().await?;
    // The rkey works for as long as this call stays open.
    let mut visit = NamesClient::new(channel).open(request).await?.into_inner();
    let window = match visit.message().await?.and_then(|event| event.kind) {
        Some(visit_event::Kind::Verbs(admission)) => admission,
        Some(visit_event::Kind::Ended(refusal)) => bail!("refused: {}", refusal.message),
        _ => bail!("the coordinator did not answer with a queue pair"),
    };
    connection.connect(window.queue_pair.as_ref().context("the admission has no queue pair")?)?;

    connection.transfer(IBV_WR_RDMA_WRITE, 0..len, &window).context("the WRITE failed")?;
    // A READ comes after the WRITEs before it, so its completion also says that they are applied.
    connection.transfer(IBV_WR_RDMA_READ, len..2 * len, &window).context("the READ failed")?;
    ensure!(connection.buffer()[len..] == *text.as_bytes(), "the window holds something else");
    println!("wrote and read back {len} of the {} bytes of {name:?}", window.size);
    Ok(())
}

/// The first active device, and its best GID: one that holds an IPv4 address can be routed.
fn choose_port() -> Result<Port> {
    let devices = ibverbs::devices().context("cannot list the RDMA devices")?;
    let port = devices.iter().find_map(|device| {
        let context = device.open().ok()?;
        let address = |entry: &ibverbs::GidEntry| {
            let (high, low) = (entry.gid.subnet_prefix(), entry.gid.interface_id());
            std::net::Ipv6Addr::from(u128::from(high) << 64 | u128::from(low))
        };
        let best = context
            .gid_table()
            .iter()
            .max_by_key(|entry| (address(entry).to_ipv4_mapped().is_some(), entry.gid_type))?;
        Some(Port {
            device: device.name()?.to_owned(),
            number: best.port_num as u8,
            gid_index: best.gid_index as u8,
            gid: address(best).octets(),
        })
    });
    port.context("there is no RDMA device with an active port")
}
