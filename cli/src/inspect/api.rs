//! Reaching coordinators, and whole lists from their pages.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use farwin_proto::Token;
use farwin_proto::introspection::printable;
use farwin_proto::v1::introspection_client::IntrospectionClient;
use farwin_proto::v1::*;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Channel;
use tonic::{Request, Status, Streaming};

use crate::complain;
use crate::discovery::{Found, Whereabouts};

/// Far more than a coordinator gives its ranks.
const TIMEOUT: Duration = Duration::from_secs(10);

/// Which jobs a command is about.
#[derive(clap::Args)]
pub struct Selection {
    /// Only the job with this name
    #[arg(long, value_name = "NAME")]
    pub job: Option<String>,

    #[command(flatten)]
    whereabouts: Whereabouts,
}

#[derive(Clone)]
pub struct Coordinator {
    pub address: String,
    client: IntrospectionClient<InterceptedService<Channel, Presenter>>,
}

/// A job, and where to ask about it.
#[derive(Clone)]
pub struct Handle {
    pub coordinator: Coordinator,
    pub job: Job,
}

#[derive(Clone)]
struct Presenter(Token);

/// A call that failed. Its message may quote users' text.
#[derive(Debug)]
pub struct Failed(pub Status);

/// Gives the first page of a list, with the `$items` of all later pages added to its own.
macro_rules! all_pages {
    ($coordinator:expr, $method:ident, $items:ident, $request:ident { $($fields:tt)* }) => {{
        let mut client = $coordinator.client.clone();
        let request = |page_token| $request { page_token, page_size: u32::MAX, $($fields)* };
        let mut all = client.$method(request(String::new())).await.map_err(Failed)?.into_inner();
        while !all.next_page_token.is_empty() {
            let next = client.$method(request(all.next_page_token)).await.map_err(Failed)?.into_inner();
            all.$items.extend(next.$items);
            all.next_page_token = next.next_page_token;
        }
        all
    }};
}

impl Selection {
    pub fn coordinators(&self, warn: &mut impl FnMut(anyhow::Error)) -> Result<Vec<Coordinator>> {
        self.whereabouts.find(None, warn)?.into_iter().map(Coordinator::new).collect()
    }

    pub async fn jobs(&self, mut warn: impl FnMut(anyhow::Error)) -> Result<Vec<Handle>> {
        let (mut handles, mut has_asked_all) = (Vec::new(), true);
        let mut pass_over = |cause| {
            has_asked_all = false;
            warn(cause);
        };
        for coordinator in self.coordinators(&mut pass_over)? {
            let jobs = coordinator.jobs().await.with_context(|| coordinator.cannot_ask());
            let jobs = match jobs {
                Err(cause) if self.whereabouts.given().is_none() => {
                    pass_over(cause);
                    continue;
                }
                jobs => jobs?.into_iter(),
            };
            let jobs = jobs.filter(|job| self.job.as_ref().is_none_or(|name| job.name == *name));
            handles.extend(jobs.map(|job| Handle { coordinator: coordinator.clone(), job }));
        }
        if handles.is_empty() && !has_asked_all {
            bail!("no job was found, but not every coordinator could be asked");
        }
        Ok(handles)
    }

    /// At least one job.
    pub async fn some_jobs(&self) -> Result<Vec<Handle>> {
        let jobs = self.jobs(warn).await?;
        if jobs.is_empty() {
            bail!("{}", self.nothing_found());
        }
        Ok(jobs)
    }

    /// The answer about a job, unless the job or what was asked about is no more. A coordinator that was
    /// found, rather than given, may have ended with its process, and is passed over with a warning.
    pub fn unless_gone<T>(&self, job: &Handle, answer: Result<T, Failed>) -> Result<Option<T>> {
        match answer {
            Err(cause) if cause.is_not_found() => Ok(None),
            Err(cause) if cause.is_unanswered() && self.whereabouts.given().is_none() => {
                warn(anyhow::Error::new(cause).context(job.coordinator.cannot_ask()));
                Ok(None)
            }
            answer => Ok(Some(answer?)),
        }
    }

    pub fn nothing_found(&self) -> String {
        let named = self.job.as_ref().map(|name| format!(" named {name:?}")).unwrap_or_default();
        match self.whereabouts.given() {
            Some(address) => format!("there is no job{named} at {address:?}"),
            None => format!("you have no job{named} on this machine"),
        }
    }
}

pub fn warn(cause: anyhow::Error) {
    complain(format_args!("{cause:#}"));
}

impl Coordinator {
    fn new(Found { address, token }: Found) -> Result<Self> {
        let channel = farwin_runtime::Dialler::new(&address, &token, None)?.on_demand(TIMEOUT);
        Ok(Self {
            address,
            client: IntrospectionClient::with_interceptor(channel, Presenter(token)),
        })
    }

    pub fn cannot_ask(&self) -> String {
        format!("cannot ask the coordinator at {}", self.address)
    }

    pub async fn events(&self, job: String) -> Result<Streaming<Event>, Failed> {
        let events = self.client.clone().watch_events(WatchEventsRequest { job }).await;
        Ok(events.map_err(Failed)?.into_inner())
    }

    async fn jobs(&self) -> Result<Vec<Job>, Failed> {
        Ok(all_pages!(self, list_jobs, jobs, ListJobsRequest {}).jobs)
    }
}

impl Handle {
    /// The job's name, for people.
    pub fn title(&self) -> String {
        super::text::job_title(&self.job.name)
    }

    pub async fn ranks(&self) -> Result<Vec<Rank>, Failed> {
        Ok(all_pages!(self.coordinator, list_ranks, ranks, ListRanksRequest { job: self.name() })
            .ranks)
    }

    pub async fn routes(&self, rank: u32) -> Result<Vec<Route>, Failed> {
        Ok(all_pages!(
            self.coordinator,
            list_routes,
            routes,
            ListRoutesRequest { job: self.name(), rank }
        )
        .routes)
    }

    pub async fn windows(&self) -> Result<ListWindowsResponse, Failed> {
        Ok(all_pages!(
            self.coordinator,
            list_windows,
            windows,
            ListWindowsRequest { job: self.name() }
        ))
    }

    pub async fn window(&self, window: &str) -> Result<DescribeWindowResponse, Failed> {
        Ok(all_pages!(
            self.coordinator,
            describe_window,
            parts,
            DescribeWindowRequest { job: self.name(), window: window.into() }
        ))
    }

    pub async fn waits(&self, min_seconds: f64) -> Result<ListWaitsResponse, Failed> {
        Ok(all_pages!(
            self.coordinator,
            list_waits,
            waits,
            ListWaitsRequest { job: self.name(), min_seconds }
        ))
    }

    fn name(&self) -> String {
        self.job.name.clone()
    }
}

impl Interceptor for Presenter {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        self.0.present(request.metadata_mut());
        Ok(request)
    }
}

impl Failed {
    /// Jobs end, and windows are freed, between one call and the next.
    pub fn is_not_found(&self) -> bool {
        self.0.code() == tonic::Code::NotFound
    }

    /// Only a status that was made on this side of the connection has a source.
    fn is_unanswered(&self) -> bool {
        std::error::Error::source(&self.0).is_some()
    }
}

impl std::error::Error for Failed {}

impl std::fmt::Display for Failed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        use std::error::Error;
        let root = std::iter::successors(self.0.source(), |&cause| cause.source()).last();
        let message = root.map_or_else(|| self.0.message().into(), ToString::to_string);
        // The coordinator has already escaped what it quotes.
        f.write_str(&printable(&message).replace("\\\\", "\\"))
    }
}
