//! Whether the hosts that a line names are all this machine, and what to run if they are not.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::net::{IpAddr, ToSocketAddrs};
use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::line::{Line, Program};
use crate::routable;

/// Far more than a line for each rank of the largest job. The path may be that of a device.
const LONGEST_FILE: u64 = 16 << 20;

/// A file that the line names.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(LONGEST_FILE + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= LONGEST_FILE, "it is longer than 16 MiB");
    Ok(bytes)
}

pub fn refuse_others(line: &Line) -> Result<()> {
    let mut names: Vec<_> = line.hosts.iter().map(|host| &*host.name).collect();
    names.dedup();
    let Some(other) = names.into_iter().find(|name| !is_this_machine(name)) else { return Ok(()) };
    let hosts = line.hosts.iter().map(|host| match line.ranks_per_host.or(host.slots) {
        Some(slots) => format!("{}:{slots}", host.name),
        None => host.name.clone(),
    });
    let hosts = quoted(hosts.collect::<Vec<_>>().join(",").as_ref());
    let programs = |option| {
        Vec::from_iter(line.programs.iter().map(|program| written(program, option))).join(" : ")
    };
    let serve = "farwin serve --listen 0.0.0.0:0 --";
    bail!(
        "{other:?} is not this machine, and farwin starts ranks on no other. With MPICH, run\n  \
         {serve} mpiexec.hydra -hosts {hosts} {}\nor with Open MPI installed in OMPI,\n  \
         {serve} OMPI/bin/mpirun --oversubscribe -H {hosts} -x FARWIN_COORDINATOR -x FARWIN_TOKEN {}",
        programs("-env"),
        programs("-x")
    )
}

/// `option` is the one that sets a variable.
fn written(Program { ranks, command, folder, variables, .. }: &Program, option: &str) -> String {
    let mut words = vec![format!("-n {ranks}")];
    words.extend(folder.iter().map(|folder| format!("-wdir {}", quoted(folder.as_ref()))));
    for (name, value) in variables {
        words.push(format!("{option} {}={}", quoted(name), quoted(value)));
    }
    words.extend(command.iter().map(|word| quoted(word)));
    words.join(" ")
}

fn quoted(word: &OsStr) -> String {
    let word = word.to_string_lossy().replace(char::is_control, "?");
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-+./:,@".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        return word;
    }
    shlex::try_quote(&word).unwrap_or_default().into_owned()
}

fn is_this_machine(name: &str) -> bool {
    let name = name.trim_end_matches('.').to_lowercase();
    let own = fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().to_lowercase();
    let (own, short) = (own.trim(), own.trim().split('.').next().unwrap_or_default());
    let is_own = |ip: IpAddr| ip.is_loopback() || routable::interface_addresses().contains(&ip);
    let addresses = || (&*name, 0).to_socket_addrs().into_iter().flatten();
    ["localhost", "localhost.localdomain", own, short].contains(&&*name)
        || addresses().any(|address| is_own(address.ip().to_canonical()))
}
