//! Hosts in network namespaces, with no route to anywhere else.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::net::Ipv4Addr;
use std::process::{Child, Command, Stdio};

use crate::{command, run};

/// Hosts `host0`, `host1` and so on, each with a network stack and a name of its own. They share
/// this machine's files and process ids. It takes iproute2 and user namespaces, and no root.
pub struct Hosts {
    hosts: Vec<Namespace>,
    /// Has a bridge for each network.
    switches: Namespace,
    networks: u8,
}

/// Lives as long as a process that waits for its input to end, so it never outlives the test.
struct Namespace(Child);

impl Hosts {
    /// `count` hosts on network 0.
    pub fn new(count: u8) -> Self {
        let switches = Namespace::new(command("unshare").args(["--map-root-user", "--net"]));
        let host = |host| {
            let namespace = Namespace::new(switches.command("unshare").arg("--net"));
            namespace.shell(&format!("hostname host{host}; ip link set lo up"));
            namespace
        };
        let mut hosts = Self { hosts: (0..count).map(host).collect(), switches, networks: 0 };
        hosts.add_network();
        hosts
    }

    /// Joins the hosts by one more network, and gives its number. Network `N` is on `ethN`.
    pub fn add_network(&mut self) -> u8 {
        let network = self.networks;
        self.networks += 1;
        self.switches.shell(&format!("ip link add name switch{network} up type bridge"));
        for (host, namespace) in (0..).zip(&self.hosts) {
            let (process, address) = (namespace.0.id(), Self::address(host, network));
            self.switches.shell(&format!(
                "ip link add name port{network}-{host} up master switch{network} \
                 type veth peer name eth{network} netns {process}"
            ));
            namespace.shell(&format!(
                "ip address add {address}/24 dev eth{network}; ip link set eth{network} up
                 until ip link show eth{network} | grep -q 'state UP'; do sleep 0.05; done"
            ));
        }
        network
    }

    /// A host's address on a network.
    pub fn address(host: u8, network: u8) -> Ipv4Addr {
        Ipv4Addr::new(10, network, 0, host + 1)
    }

    /// A command that runs `program` as the root of a host. The child process is the program's.
    pub fn command(&self, host: u8, program: impl AsRef<OsStr>) -> Command {
        self.hosts[usize::from(host)].command(program)
    }

    /// Runs a script that must succeed on a host, such as `ip` or `nft` commands, for its output.
    #[track_caller]
    pub fn shell(&self, host: u8, script: &str) -> String {
        self.hosts[usize::from(host)].shell(script)
    }
}

impl Namespace {
    fn new(unshare: &mut Command) -> Self {
        unshare.args(["--uts", "sh", "-c", "echo; exec cat"]);
        let spawned = unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut holder = Self(spawned.expect("util-linux is installed"));
        let mut lines = BufReader::new(holder.0.stdout.take().expect("it is piped")).lines();
        assert!(lines.next().is_some(), "this system does not allow user namespaces");
        holder
    }

    fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut enter = command("nsenter");
        enter.args(["--user", "--preserve-credentials", "--net", "--uts", "--target"]);
        enter.arg(self.0.id().to_string()).arg(program);
        enter
    }

    #[track_caller]
    fn shell(&self, script: &str) -> String {
        let script = format!("PATH=$PATH:/usr/sbin:/sbin\n{script}");
        run(self.command("sh").args(["-ec", &script])).succeeded().stdout
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
