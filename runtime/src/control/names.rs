//! A guest's calls to the coordinator. They block, and run on a thread of their own.

use std::net::IpAddr;
use std::sync::mpsc;
use std::time::Duration;

use farwin_engine::{Error, ErrorClass, Result, error};
use farwin_proto::Token;
use farwin_proto::v1::names_client::NamesClient;
use farwin_proto::v1::{
    FindRequest, GuestAdmission, NamedWindow, OpenRequest, VisitEvent, visit_event,
};
use tokio::runtime::{Builder, Handle};
use tonic::transport::Channel;
use tonic::{Code, Request, Status, Streaming};

use super::session::Carrier;
use super::{Dialler, dial, sentinel, stream, wire};

/// The owner may have gibibytes to register before it answers.
const CALL_TIMEOUT: Duration = Duration::from_secs(60);

/// A connection to the `Names` service. Dropping it ends the visit that it has opened.
pub struct Names {
    client: NamesClient<Channel>,
    token: Token,
    local_address: IpAddr,
    runtime: Handle,
    _carrier: Carrier,
}

/// The rest of a visit's events.
pub struct Visit(Streaming<VisitEvent>);

impl Names {
    /// `token` may be the credential of `name`.
    pub fn connect(coordinator: &str, token: &str, name: &str) -> Result<Self> {
        let token = Token::new(token).map_err(|cause| error!(Arg, "{cause}"))?;
        let address = coordinator.trim().to_owned();
        let dialler = Dialler::new(&address, &token, Some(name))?;
        let (report, reported) = mpsc::channel();
        let carrier = Carrier::spawn(move |stopped| {
            match Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => {
                    let _ = report.send(Ok(runtime.handle().clone()));
                    let _ = runtime.block_on(stopped);
                    runtime.shutdown_background();
                }
                Err(cause) => {
                    drop(report.send(Err(error!(Other, "cannot start the control plane: {cause}"))))
                }
            }
        })?;
        let runtime =
            reported.recv().map_err(|_| error!(Other, "the control thread has ended"))??;
        let (channel, local_address) = call(&runtime, async move {
            let address_text = address.escape_debug().to_string();
            let dialled = dialler.dial().await;
            dialled.map_err(|cause| match dial::refusal(&cause) {
                status if status.code() == Code::Unauthenticated => refusal(status),
                _ => error!(Other, "cannot reach the coordinator at {address_text}: {cause}"),
            })
        })?;
        Ok(Self {
            client: NamesClient::new(channel),
            token,
            local_address,
            runtime,
            _carrier: carrier,
        })
    }

    /// This end of the connection.
    pub fn local_address(&self) -> IpAddr {
        self.local_address
    }

    /// Lets the coordinator tell when this process ends, and gives the port for that.
    pub fn keep_sentinel(&self, config: farwin_tcp::Config) -> Result<u32> {
        let address = self.local_address;
        call(&self.runtime, async move {
            let kept = sentinel::keep(address, &config);
            kept.map_err(|cause| error!(Other, "cannot listen for the coordinator: {cause}"))
        })
    }

    pub fn find(&self, name: &str) -> Result<NamedWindow> {
        let (mut client, request) =
            (self.client.clone(), self.request(FindRequest { name: name.into() }));
        call(
            &self.runtime,
            async move { Ok(client.find(request).await.map_err(refusal)?.into_inner()) },
        )
    }

    pub fn open(&self, request: OpenRequest) -> Result<(GuestAdmission, Visit)> {
        let (mut client, request) = (self.client.clone(), self.request(request));
        call(&self.runtime, async move {
            let mut events = client.open(request).await.map_err(refusal)?.into_inner();
            match events.message().await.map_err(refusal)?.and_then(|event| event.kind) {
                Some(visit_event::Kind::Farwin(admission)) => Ok((admission, Visit(events))),
                Some(visit_event::Kind::Ended(failure)) => Err(wire::failure(failure)),
                _ => Err(error!(Other, "the owner's answer cannot be understood")),
            }
        })
    }

    /// Calls `listener` with the reason if the owner ends the visit. Losing the coordinator does not.
    pub fn on_end(&self, Visit(mut events): Visit, listener: impl FnOnce(&str) + Send + 'static) {
        self.runtime.spawn(async move {
            if let Ok(Some(VisitEvent { kind: Some(visit_event::Kind::Ended(why)) })) =
                events.message().await
            {
                listener(&why.message);
            }
        });
    }

    fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        self.token.present(request.metadata_mut());
        request
    }
}

/// Unlike `block_on`, this may be called from inside another runtime.
fn call<T: Send + 'static>(
    runtime: &Handle,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let (report, reported) = mpsc::channel();
    runtime.spawn(async move { report.send(work.await) });
    reported
        .recv_timeout(CALL_TIMEOUT)
        .map_err(|_| error!(Other, "there was no answer within {CALL_TIMEOUT:?}"))?
}

fn refusal(status: Status) -> Error {
    let class = match status.code() {
        Code::NotFound | Code::FailedPrecondition => ErrorClass::Name,
        Code::Unauthenticated => ErrorClass::Arg,
        _ => ErrorClass::Other,
    };
    Error::new(class, stream::status_cause(&status))
}
