//! `farwin serve --window`: the coordinator's own process as a memory server.

use anyhow::{Context, Result};
use farwin::{Sharing, Window};
use farwin_proto::Token;
use farwin_server::Coordinator;

use crate::discovery;
use crate::size;

const JOB: &str = "farwin-serve";

#[derive(Clone)]
pub struct Hosted {
    name: String,
    size: usize,
}

impl Hosted {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (name, size) =
            text.rsplit_once('=').ok_or("a window is given as NAME=SIZE, such as scratch=1GiB")?;
        Ok(Self { name: name.trim().to_owned(), size: size::parse(size)? })
    }
}

/// Publishes `windows`, zeroed, for as long as `serve` runs.
pub fn hosting<R>(
    windows: &[Hosted],
    coordinator: &Coordinator,
    token: &Token,
    serve: impl FnOnce() -> Result<R>,
) -> Result<R> {
    if windows.is_empty() {
        return serve();
    }
    let address = discovery::local_url(coordinator);
    let job = farwin::Job::from(farwin::raw::Job::join_alone_at(&address, token.reveal(), JOB)?);
    let allocate = |Hosted { name, size }: &Hosted| {
        let window = Window::<u8>::allocate(job.world(), *size)
            .with_context(|| format!("cannot host {name:?}"));
        window.inspect(|window| window.set_name(name))
    };
    let windows: Vec<_> = windows.iter().map(allocate).collect::<Result<_>>()?;
    let publications =
        windows.iter().map(|window| window.publish(&window.name(), Sharing::Writable));
    let _publications: Vec<_> = publications.collect::<farwin::Result<_>>()?;
    serve()
}
