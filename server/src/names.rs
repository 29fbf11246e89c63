//! The `Names` service: it introduces guests to the owners of published windows.

use std::hash::{BuildHasher, RandomState};
use std::pin::Pin;
use std::sync::Arc;

use farwin_proto::v1::names_server;
use farwin_proto::v1::{FindRequest, NamedWindow, OpenRequest, OwnerMessage, VisitEvent};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_stream::wrappers::ReceiverStream;
use tokio_stream::{Stream, StreamExt};
use tonic::{Request, Response, Status};

use crate::dispatcher::Dispatcher;
use crate::gate::Gate;
use crate::registry::Registry;
use crate::state::StreamId;

#[derive(Clone)]
pub struct Names {
    registry: Arc<Mutex<Registry>>,
    dispatcher: Arc<Dispatcher>,
    gate: Gate,
}

impl Names {
    pub fn new(dispatcher: Arc<Dispatcher>, gate: Gate) -> Self {
        let registry = Registry::new(RandomState::new().hash_one(()));
        Self { registry: Arc::new(registry.into()), dispatcher, gate }
    }

    pub fn hear(&self, owner: StreamId, message: OwnerMessage) {
        self.registry.lock().hear(owner, message, &*self.dispatcher);
    }

    pub fn owner_gone(&self, owner: StreamId) {
        self.registry.lock().owner_gone(owner);
    }

    pub fn owner_away(&self, owner: StreamId) {
        self.registry.lock().owner_away(owner);
    }

    fn admit<T>(&self, request: &Request<T>, name: &str) -> Result<(), Status> {
        if self.gate.admits(request, Some(name)) {
            return Ok(());
        }
        Err(Status::unauthenticated(
            "that is neither the coordinator's token nor the credential of this name",
        ))
    }
}

#[tonic::async_trait]
impl names_server::Names for Names {
    type OpenStream = Pin<Box<dyn Stream<Item = Result<VisitEvent, Status>> + Send>>;

    async fn find(&self, request: Request<FindRequest>) -> Result<Response<NamedWindow>, Status> {
        let name = &request.get_ref().name;
        self.admit(&request, name)?;
        Ok(Response::new(self.registry.lock().find(name)?.clone()))
    }

    async fn open(
        &self,
        request: Request<OpenRequest>,
    ) -> Result<Response<Self::OpenStream>, Status> {
        self.admit(&request, &request.get_ref().name)?;
        let (visit, events) =
            self.registry.lock().knock(request.into_inner(), &*self.dispatcher)?;
        let (call, ended) = oneshot::channel::<()>();
        let names = self.clone();
        tokio::spawn(async move {
            let _ = ended.await;
            names.registry.lock().guest_left(visit, &*names.dispatcher);
        });
        Ok(Response::new(Box::pin(ReceiverStream::new(events).map(move |event| {
            let _lives_with_the_stream = &call;
            Ok(event)
        }))))
    }
}
