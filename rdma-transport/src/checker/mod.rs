//! An in-memory stand-in for libibverbs that is as strict as an adapter may be.
//!
//! It replaces only the table of C functions, so every line of the transport runs against it.
//! Each test thread has a network of its own. A broken rule is printed, and fails the device as
//! hardware would fail it: with a refusal, a lost completion, or data that is late.

mod abi;
mod network;
mod rules;
#[path = "../../tests/shared/mod.rs"]
mod shared;

use farwin_engine::auth::JobKey;
use farwin_engine::{Peer, Result};

use self::network::{Adapter, with_network};
use self::shared::scenario_tests;
use crate::{Config, RdmaTransport};

/// Opens a rank on a host that has these adapters.
fn open_on(adapters: &[Adapter], me: Peer, key: JobKey, config: &Config) -> Result<RdmaTransport> {
    with_network(|network| network.install(adapters));
    RdmaTransport::open_with(&abi::LIBRARY, me, key, config, 1).map(|mut all| all.remove(0))
}

fn open(me: Peer, key: JobKey, config: &Config) -> RdmaTransport {
    open_on(&[Adapter::default()], me, key, config).unwrap()
}

scenario_tests!(open);

/// The same on a rank's second port, which has fewer buffers and a smaller ring.
mod on_a_further_port {
    use super::*;

    fn open(me: Peer, key: JobKey, config: &Config) -> RdmaTransport {
        let second = Adapter { name: "second0", ..Adapter::default() };
        with_network(|network| network.install(&[Adapter::default(), second]));
        RdmaTransport::open_with(&abi::LIBRARY, me, key, config, 2).unwrap().remove(1)
    }

    scenario_tests!(open);
}
