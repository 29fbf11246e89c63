//! A port that listens for as long as this process takes part. The coordinator keeps a connection to it
//! on which nothing is said, and so which the kernel closes in good order when the process ends.

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use farwin_engine::fork;
use tokio::net::TcpListener;

/// The coordinator has one, and another for a moment when it looks again.
const KEPT: usize = 4;
/// Out of descriptors, it tries again after this long.
const REST: Duration = Duration::from_millis(100);

/// Listens until the current runtime ends, and gives the port. `address` is this end of the connection
/// to the coordinator.
pub fn keep(address: IpAddr, config: &farwin_tcp::Config) -> io::Result<u32> {
    // A link-local address cannot be bound without its interface.
    let address = match address {
        IpAddr::V6(v6) if v6.is_unicast_link_local() => Ipv6Addr::UNSPECIFIED.into(),
        _ => address,
    };
    let (listener, bound) = farwin_tcp::listen_on(address, config)?;
    let listener = TcpListener::from_std(listener.into())?;
    tokio::spawn(async move {
        let mut kept = VecDeque::new();
        loop {
            match listener.accept().await {
                Ok((connection, _)) => kept.push_front(fork::withhold(connection)),
                Err(_) => tokio::time::sleep(REST).await,
            }
            // A close in good order would say that this process has ended.
            for evicted in kept.drain(kept.len().min(KEPT)..) {
                let _ = socket2::SockRef::from(&evicted).set_linger(Some(Duration::ZERO));
            }
        }
    });
    Ok(bound.port().into())
}
