//! Which coordinators a command asks: the one that it is given, or else the user's on this machine.

use anyhow::{Result, ensure};
use farwin_proto::Token;
use farwin_runtime::discovery::{self, PATIENCE, candidates_for, discover, token_of};
pub use farwin_runtime::discovery::{Found, from_this_machine};
use farwin_runtime::settings::ENVIRONMENT;
use farwin_server::Coordinator;

use crate::complain;

/// Which coordinators a command asks.
#[derive(clap::Args)]
pub struct Whereabouts {
    /// Ask this coordinator, with FARWIN_TOKEN, instead of finding yours on this machine
    #[arg(long, value_name = "HOST:PORT", env = "FARWIN_COORDINATOR")]
    coordinator: Option<String>,
}

impl Whereabouts {
    pub fn given(&self) -> Option<&str> {
        self.coordinator.as_deref().map(str::trim).filter(|address| !address.is_empty())
    }

    /// With a `name`, only those that may have it. One that was found, rather than given, is passed over
    /// with a warning if it fails.
    pub fn find(
        &self,
        name: Option<&str>,
        warn: &mut impl FnMut(anyhow::Error),
    ) -> Result<Vec<Found>> {
        let Some(address) = self.given() else {
            let announced = name.map_or_else(discover, |name| candidates_for(name, PATIENCE))?;
            let is_any_announced = !announced.is_empty();
            let found: Vec<_> = announced
                .into_iter()
                .filter_map(|found| found.map_err(|cause| warn(cause.into())).ok())
                .collect();
            ensure!(!found.is_empty() || !is_any_announced, "no coordinator could be asked");
            return Ok(found);
        };
        // One of the user's own needs none, which is how two of them are told apart.
        let token = ENVIRONMENT.token()?.map_or_else(|| token_of(address), Ok)?;
        Ok(vec![Found { address: address.into(), token }])
    }
}

/// Lets the user's commands find a coordinator for as long as this process lives. Jobs run as well
/// without that, so a failure is only a warning.
pub fn announce(coordinator: &Coordinator, token: &Token) {
    if let Err(cause) =
        discovery::announce(coordinator.local_address(), &local_url(coordinator), token)
    {
        complain(format_args!("`farwin ls` will not find this coordinator: {cause:#}"));
    }
}

/// How this machine reaches a coordinator.
pub fn local_url(coordinator: &Coordinator) -> String {
    format!("{}{}", coordinator.scheme(), from_this_machine(coordinator.local_address()))
}
