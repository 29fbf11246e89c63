//! The connections that a pair of ranks may have. Both ends work out the same.

use std::cmp::Reverse;
use std::net::{IpAddr, Ipv4Addr};

use farwin_engine::{Peer, Result};

use crate::endpoint::Endpoint;
use crate::interfaces::Interface;

/// The stream that carries nothing. So the kernel closes it in good order when the process ends, which
/// no firewall does.
pub const LIFELINE: u8 = Peer::STREAMS - 1;

/// A connection that a pair may have for its data.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stream {
    /// For [`Peer::on_stream`].
    pub number: u8,
    /// Those with the same are about as fast.
    pub class: u32,
    /// This host's interface, for people.
    pub interface: String,
    /// This end's address and the peer's. Without them, any of the peer's will do.
    pub(crate) ends: Option<(IpAddr, IpAddr)>,
}

/// Works out the streams of one rank.
pub struct Streams {
    pub(crate) me: Peer,
    pub(crate) mine: Endpoint,
}

impl Streams {
    /// Those to the peer with this endpoint, the best first.
    pub fn to(&self, peer: Peer, endpoint: &[u8]) -> Result<Vec<Stream>> {
        Ok(between((&self.mine, &Endpoint::decode(endpoint)?), self.me < peer))
    }
}

/// One for each subnet that the two share, the fastest first, and then one that may be routed.
fn between((mine, theirs): (&Endpoint, &Endpoint), is_lower: bool) -> Vec<Stream> {
    let (lower, higher) = if is_lower { (mine, theirs) } else { (theirs, mine) };
    let (mut free, mut subnets) = (Vec::from_iter(&higher.interfaces), Vec::new());
    for one in &lower.interfaces {
        if let Some(index) = free.iter().position(|other| one.adjoins(other)) {
            subnets.push((one, free.remove(index)));
        }
    }
    // An interface's IPv6 address is the same wire again.
    if subnets.iter().any(|(one, _)| one.address.is_ipv4()) {
        subnets.retain(|(one, _)| one.address.is_ipv4());
    }
    let speed = |(one, other): &(&Interface, &Interface)| one.speed.min(other.speed);
    subnets.sort_by_key(|subnet| Reverse(speed(subnet)));

    let direct = subnets.iter().map(|subnet @ &(one, other)| {
        let (here, there) = if is_lower { (one, other) } else { (other, one) };
        let (class, ends) = (speed(subnet).saturating_add(1), Some((here.address, there.address)));
        Stream { number: 0, class, interface: here.name.clone(), ends }
    });
    let is_local = theirs.interfaces.first().is_some_and(|it| it.address == Ipv4Addr::LOCALHOST);
    let interface = if is_local { "loopback" } else { "any interface" }.into();
    let routed = Stream { number: 0, class: 0, interface, ends: None };
    let (mut direct, each) =
        (Vec::from_iter(direct), usize::from(mine.streams.min(theirs.streams)).max(1));
    let last = if direct.is_empty() { each } else { 1 };
    direct = direct
        .iter()
        .flat_map(|it| vec![it.clone(); each])
        .take(usize::from(LIFELINE) - 1)
        .collect();
    direct.extend(vec![routed; last.min(LIFELINE.into())]);
    direct.iter_mut().rev().zip(0..).for_each(|(stream, number)| stream.number = number);
    direct
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(streams: u8, interfaces: &[(&str, u32)]) -> Endpoint {
        let interface = |&(address, speed): &(&str, u32)| {
            let address: IpAddr = address.parse().unwrap();
            Interface {
                name: String::new(),
                address,
                prefix: if address.is_ipv4() { 24 } else { 64 },
                speed,
            }
        };
        Endpoint { port: 1, streams, interfaces: interfaces.iter().map(interface).collect() }
    }

    #[test]
    fn both_ends_find_the_subnets_that_they_share_with_the_fastest_first() {
        let a = host(
            1,
            &[("10.0.0.1", 1000), ("172.17.0.1", 0), ("10.0.1.1", 25_000), ("fd00::1", 1000)],
        );
        let b = host(
            1,
            &[("10.0.1.2", 100_000), ("10.0.0.2", 1000), ("172.17.0.1", 0), ("fd00::2", 1000)],
        );
        let (here, there) = (between((&a, &b), true), between((&b, &a), false));
        let far =
            here.iter().map(|it| (it.number, it.class, it.ends.map(|(_, far)| far.to_string())));
        let expected = [
            (2, 25_001, Some("10.0.1.2".into())),
            (1, 1001, Some("10.0.0.2".into())),
            (0, 0, None),
        ];
        assert_eq!(Vec::from_iter(far), expected);
        let mirrored =
            there.into_iter().map(|it| Stream { ends: it.ends.map(|(a, b)| (b, a)), ..it });
        assert_eq!(Vec::from_iter(mirrored), here);
    }

    #[test]
    fn a_pair_has_the_fewer_streams_and_never_takes_the_lifeline() {
        let count =
            |a, b, far| between((&host(a, &[("10.0.0.1", 0)]), &host(b, &[(far, 0)])), true).len();
        assert_eq!([count(3, 2, "10.0.0.2"), count(3, 2, "10.9.0.2")], [3, 2]);
        assert_eq!([count(255, 255, "10.0.0.2"), count(255, 255, "10.9.0.2")], [15, 15]);
    }
}
