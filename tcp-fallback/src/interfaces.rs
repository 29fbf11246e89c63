//! This host's addresses that could mean it to another host.

use std::fs;
use std::net::IpAddr;

use farwin_engine::{Result, ensure};
use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::SockaddrStorage;

pub const MAX_ADDRESSES: usize = 16;

/// One address of an interface.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    /// Only its own host knows it.
    pub name: String,
    /// Its address.
    pub address: IpAddr,
    /// The length of its subnet's prefix.
    pub prefix: u8,
    /// In Mbit/s, or 0 if its driver does not say.
    pub speed: u32,
}

impl Interface {
    /// One of which only the address is known.
    pub(crate) fn at(address: IpAddr) -> Self {
        let prefix = if address.is_ipv4() { 32 } else { 128 };
        Self { name: String::new(), address, prefix, speed: 0 }
    }

    /// Whether the two are different addresses of one subnet. Equal ones are the hosts' own bridges.
    pub(crate) fn adjoins(&self, other: &Self) -> bool {
        let common = match (self.address, other.address) {
            (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            _ => return false,
        };
        self.address != other.address && common >= self.prefix.max(other.prefix).into()
    }
}

/// The addresses that a rank publishes, the likeliest first.
pub fn interfaces(
    control_address: Option<IpAddr>,
    only: Option<&[String]>,
) -> Result<Vec<Interface>> {
    // Some sandboxes forbid the listing, and the control address may well do.
    let all = Vec::from_iter(getifaddrs().into_iter().flatten().filter_map(describe_if_up));
    let mut names = Vec::from_iter(all.iter().map(|it| it.name.clone()));
    let chosen = choose(all, control_address.map(|it| it.to_canonical()), only);
    names.sort();
    names.dedup();
    ensure!(
        only.is_none() || !chosen.is_empty(),
        Arg,
        "none of the interfaces {} has an address that other hosts can reach; this host has {}",
        only.unwrap_or_default().join(", "),
        names.join(", ")
    );
    Ok(chosen)
}

fn describe_if_up(interface: InterfaceAddress) -> Option<Interface> {
    let ip = |address: SockaddrStorage| {
        let v4 = address.as_sockaddr_in().map(|address| IpAddr::from(address.ip()));
        v4.or_else(|| address.as_sockaddr_in6().map(|address| address.ip().into()))
    };
    let address =
        ip(interface.address.filter(|_| interface.flags.contains(InterfaceFlags::IFF_UP))?)?;
    let prefix = match ip(interface.netmask?)? {
        IpAddr::V4(mask) => mask.to_bits().leading_ones(),
        IpAddr::V6(mask) => mask.to_bits().leading_ones(),
    };
    let name = interface.interface_name;
    let speed = fs::read_to_string(format!("/sys/class/net/{name}/speed")).unwrap_or_default();
    Some(Interface {
        name,
        address,
        prefix: prefix as u8,
        speed: speed.trim().parse().unwrap_or(0),
    })
}

fn choose(
    mut all: Vec<Interface>,
    control: Option<IpAddr>,
    only: Option<&[String]>,
) -> Vec<Interface> {
    all.extend(
        control.filter(|&control| all.iter().all(|it| it.address != control)).map(Interface::at),
    );
    all.retain(|Interface { name, address, .. }| {
        // A link-local IPv6 address is useless without the caller's interface.
        let needs_zone = matches!(address, IpAddr::V6(v6) if v6.is_unicast_link_local());
        !(address.is_loopback() || address.is_unspecified() || needs_zone)
            && only.is_none_or(|only| only.contains(name))
    });
    all.sort_by_key(|it| (Some(it.address) != control, it.address.is_ipv6()));
    all.truncate(MAX_ADDRESSES);
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_control_address_leads_and_local_or_unlisted_addresses_are_left_out() {
        let all = "lo=127.0.0.1 lo=::1 a=fe80::1 a=2001:db8::1 a=192.0.2.1 b=192.0.2.2".split(' ');
        let all = Vec::from_iter(all.filter_map(|it| it.split_once('=')).map(|(name, address)| {
            Interface { name: name.into(), ..Interface::at(address.parse().unwrap()) }
        }));
        let chosen = |only| {
            let chosen = choose(all.clone(), "192.0.2.2".parse().ok(), only);
            Vec::from_iter(chosen.iter().map(|it| it.address.to_string())).join(" ")
        };
        assert_eq!(chosen(None), "192.0.2.2 192.0.2.1 2001:db8::1");
        assert_eq!(chosen(Some(&["a".into()])), "192.0.2.1 2001:db8::1");
    }
}
