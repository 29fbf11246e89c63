//! How other hosts reach this one.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};

use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use nix::net::if_::InterfaceFlags;

/// What to listen on to be reached from anywhere.
pub fn every_interface() -> &'static str {
    let addresses = interface_addresses();
    let has_only_ipv6 = !addresses.is_empty() && addresses.iter().all(IpAddr::is_ipv6);
    if has_only_ipv6 { "[::]:0" } else { "0.0.0.0:0" }
}

/// What to tell other hosts of a listener. They cannot dial the address that stands for every
/// interface.
pub fn advertised(listener: SocketAddr) -> String {
    if !listener.ip().is_unspecified() {
        return listener.to_string();
    }
    let (port, is_served) = (listener.port(), |ip: &IpAddr| ip.is_ipv4() || listener.is_ipv6());
    // The name is best, as other hosts may know it by an address on their own network. One that
    // leads only to loopback here was probably never told to them.
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    let mut resolved = (name.trim(), port).to_socket_addrs().into_iter().flatten();
    if resolved.any(|address| is_routable(&address.ip()) && is_served(&address.ip())) {
        return format!("{}:{port}", name.trim());
    }
    match interface_addresses().into_iter().filter(is_served).min_by_key(IpAddr::is_ipv6) {
        Some(ip) => SocketAddr::new(ip, port).to_string(),
        None => crate::discovery::from_this_machine(listener).to_string(),
    }
}

/// In the kernel's order, which has real interfaces before the bridges that were made later.
pub fn interface_addresses() -> Vec<IpAddr> {
    let address = |InterfaceAddress { flags, address, .. }| {
        let address = address.filter(|_| flags.contains(InterfaceFlags::IFF_RUNNING))?;
        let ipv4 = address.as_sockaddr_in().map(|address| address.ip().into());
        ipv4.or(address.as_sockaddr_in6().map(|address| address.ip().into()))
    };
    getifaddrs().into_iter().flatten().filter_map(address).filter(is_routable).collect()
}

fn is_routable(ip: &IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => !ip.is_loopback() && !ip.is_link_local(),
        IpAddr::V6(ip) => !ip.is_loopback() && !ip.is_unicast_link_local(),
    }
}
