//! Publishing memory from any process, with no job.

use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use farwin_core::named::{Description, Format, Region, Visit};
use farwin_core::window::{Backing, Export, Plan, Window};
use farwin_engine::directory::Flavor;
use farwin_engine::{Error, Hints, Result, ensure, error};
use parking_lot::Mutex;

use super::acceptor::Listing;
use super::guest::{Style, open};
use super::lookup::{OpenOptions, token_or_setting};
use super::node::Node;
use super::seat::{Seat, TIMEOUT, Venue};
use crate::address::{Address, listening_address};
use crate::discovery;
use crate::settings::{COORDINATOR, ENVIRONMENT, LISTEN};

/// How a window is published. Start from the default, and set what differs.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct PublishOptions {
    /// Whether guests may only get, fetch without changing, lock and notify.
    pub read_only: bool,
    /// What guests are told of its elements.
    pub format: Option<Format>,
    /// The `HOST:PORT` of a shared coordinator. Without this or `listen`, that is `FARWIN_COORDINATOR`.
    /// Without that too, the process serves its names by itself.
    pub coordinator: Option<String>,
    /// The coordinator's token, in place of `FARWIN_TOKEN`. The process's own makes one up if there is none.
    pub token: Option<String>,
    /// Where the process serves its names, in place of `FARWIN_LISTEN`: `0.0.0.0`, say, or `10.0.0.5:7000`.
    /// By default only this machine can reach it.
    pub listen: Option<String>,
}

/// A window that is published until this is closed or dropped.
pub struct Owned {
    pub description: Description,
    pub ticket: String,
    pub export: Arc<Export>,
    seat: Arc<Seat>,
    held: Mutex<Option<Held>>,
}

/// The window is dropped before its memory.
struct Held {
    _window: Window,
    _region: Region,
    /// Shows the name to this host.
    _marker: Option<OwnedFd>,
}

impl Owned {
    pub fn publish(name: &str, region: &Region, options: &PublishOptions) -> Result<Self> {
        let refuse = |cause: Error| cause.reworded(format!("cannot publish {name:?}: {cause}"));
        let (seat, window) = Self::prepare(name, region, options).map_err(refuse)?;
        let (export, format) = (window.export(!options.read_only)?, options.format.clone());
        export.stand_alone(Arc::new(region.clone()));
        let listing = Listing {
            export: export.clone(),
            format: format.clone(),
            region: Some(region.clone()),
        };
        let generation = seat.acceptor.publish(name, listing, TIMEOUT)?;
        let marker = seat.embedded_port().and_then(|port| {
            let marker = discovery::mark(name, port);
            marker
                .inspect_err(|cause| tracing::warn!(%cause, "a name cannot be found on this host"))
                .ok()
        });
        let (len, is_writable) = (export.size(), export.is_writable());
        Ok(Self {
            description: Description { name: name.into(), generation, len, is_writable, format },
            ticket: seat.ticket(name).reveal(),
            export,
            seat,
            held: Mutex::new(Some(Held {
                _window: window,
                _region: region.clone(),
                _marker: marker,
            })),
        })
    }

    /// Opens it as any guest would.
    pub fn visit(&self) -> Result<Visit> {
        let (coordinator, token) = (self.seat.address.clone(), self.seat.token.reveal().into());
        let options =
            OpenOptions { coordinator: Some(coordinator), token: Some(token), timeout: None };
        // It stays open meanwhile, so that the name cannot have come to mean another window.
        let held = self.held.lock();
        ensure!(held.is_some(), Win, "the window has been withdrawn");
        open(&self.description.name, &options, Style::Batches)
    }

    pub fn close(&self) {
        // It ends under the lock, so that a second caller returns only once it has.
        let mut held = self.held.lock();
        if held.is_some() {
            self.seat.acceptor.withdraw(&self.description.name, self.description.generation);
            *held = None;
        }
    }

    fn prepare(
        name: &str,
        region: &Region,
        options: &PublishOptions,
    ) -> Result<(Arc<Seat>, Window)> {
        ensure!(!super::is_ticket(name), Name, "a name cannot look like a ticket");
        ensure!(
            region.is_writable() || options.read_only,
            ReadOnly,
            "the memory is read-only, so the window must be too"
        );
        options.format.iter().try_for_each(|format| format.check(region.span().len))?;
        let seat = Seat::at(options.venue()?, token_or_setting(options.token.as_deref())?)?;
        let backing = Backing::Given(region.span(), Box::new(()));
        let plan = Plan { backing, disp_unit: 1, hints: &Hints::new() };
        // SAFETY: only guests reach the window, and they write it only if the region allows that. They
        // are put out, and the window is dropped, while this process has the region.
        let window = unsafe { Window::new(&Node::get()?.alone, Flavor::Create, Ok(plan)) }?;
        window.set_name(name);
        Ok((seat, window))
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        self.close();
    }
}

impl PublishOptions {
    fn venue(&self) -> Result<Venue> {
        match (&self.coordinator, &self.listen) {
            (Some(_), Some(_)) => {
                Err(error!(Arg, "a process that has a coordinator does not listen for names"))
            }
            (Some(address), None) => {
                Address::parse(address).map(|_| Venue::Shared(address.trim().into()))
            }
            (None, Some(text)) => listening_address(text).map(Venue::Embedded).ok_or_else(|| {
                error!(Arg, "the address to listen on must be {}, not {text:?}", LISTEN.row.accepts)
            }),
            (None, None) => Ok(match (ENVIRONMENT.get(&LISTEN)?, ENVIRONMENT.get(&COORDINATOR)?) {
                (None, Some(address)) => Venue::Shared(address),
                (listen, _) => Venue::Embedded(listen.unwrap_or((Ipv4Addr::LOCALHOST, 0).into())),
            }),
        }
    }
}

impl std::fmt::Debug for PublishOptions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PublishOptions")
            .field("read_only", &self.read_only)
            .field("format", &self.format)
            .field("coordinator", &self.coordinator)
            .field("listen", &self.listen)
            .finish_non_exhaustive()
    }
}
