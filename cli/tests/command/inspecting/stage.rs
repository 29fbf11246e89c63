//! A job that stays up while a test looks at it. Its ranks are this program, running the same test.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::{env, thread};

use farwin::Job;
use farwin_proto::Token;
use farwin_proto::v1::introspection_client::IntrospectionClient;
use serde_json::Value;
use tonic::Request;
use tonic::transport::Channel;

use crate::harness::{Finished, PATIENCE, Running, farwin, finish, start, wait_until};

pub const TOKEN: &str = "open-sesame";
pub const TRANSPORTS: [&str; 2] = ["shm", "tcp"];
const IS_RANK: &str = "INSPECTING_AS_RANK";

/// Starts the ranks under `farwin serve`, with `$RANKS` and then the program as its arguments.
const LAUNCHER: &str = r#"
    echo "at $FARWIN_COORDINATOR"
    for rank in $RANKS; do FARWIN_RANK=$rank "$@" & done
    wait"#;

pub struct Stage {
    pub address: String,
    scope: String,
    _running: Running,
}

pub type Scene = fn(&Job) -> farwin::Result<()>;

/// Keeps a test's coordinators from every other on this machine.
pub fn private_scope() -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    format!("test-{}-{}", std::process::id(), COUNT.fetch_add(1, Relaxed))
}

/// Where a scene stays until its test is over.
pub fn stay<T>() -> T {
    thread::sleep(4 * PATIENCE);
    std::process::exit(1)
}

pub fn request<T>(message: T) -> Request<T> {
    let mut request = Request::new(message);
    Token::new(TOKEN).unwrap().present(request.metadata_mut());
    request
}

impl Stage {
    pub fn new(size: u32, transport: &str, scene: Scene) -> Self {
        Self::with(size, &[("FARWIN_TRANSPORT", transport)], scene)
    }

    /// A test may play only one scene, since its ranks play the first that they come to.
    pub fn with(size: u32, variables: &[(&str, &str)], scene: Scene) -> Self {
        if env::var_os(IS_RANK).is_some() {
            scene(&farwin::init().unwrap()).unwrap();
            std::process::exit(0);
        }
        let (scope, test) = (private_scope(), thread::current().name().unwrap().to_owned());
        let ranks: Vec<_> = (0..size).map(|rank| rank.to_string()).collect();
        let mut command = farwin(&["serve", "--", "sh", "-c", LAUNCHER, "sh"]);
        command.arg(env::current_exe().unwrap());
        command.args(["--exact", &test, "--include-ignored", "--nocapture"]);
        command.envs([(IS_RANK, "1"), ("FARWIN_TOKEN", TOKEN), ("FARWIN_SCOPE", &scope)]);
        command.env("RANKS", ranks.join(" ")).env("FARWIN_SIZE", size.to_string());
        let mut running = start(command.envs(variables.iter().copied()).stderr(std::io::stderr()));
        running.stdout.until("at ");
        Self { address: running.stdout.until("\n"), scope, _running: running }
    }

    /// A command that is told nothing of where the job is.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = farwin(arguments);
        command.env("FARWIN_SCOPE", &self.scope);
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Finished {
        finish(&mut self.command(arguments))
    }

    #[track_caller]
    pub fn text(&self, arguments: &[&str]) -> String {
        let finished = self.run(arguments);
        assert_eq!(finished.outcome(), (Some(0), ""));
        finished.text().into()
    }

    /// What the command prints with `--json`, once that is `awaited`.
    #[track_caller]
    pub fn json_when(&self, arguments: &[&str], awaited: impl Fn(&Value) -> bool) -> Value {
        let mut value = Value::Null;
        wait_until(|| {
            thread::sleep(std::time::Duration::from_millis(50));
            let finished = self.run(&[arguments, &["--json"]].concat());
            value = serde_json::from_slice(&finished.stdout).unwrap_or_default();
            awaited(&value)
        });
        value
    }

    /// The window, once `ranks` ranks have named it.
    #[track_caller]
    pub fn named_window(&self, name: &str, ranks: usize) -> Value {
        self.json_when(&["inspect", name], |window| {
            let parts = window["parts"].as_array().into_iter().flatten();
            parts.filter(|part| part["name"] == name).count() == ranks
        })
    }

    /// What `farwin why` says once it finds `count` waits, with each length of time as `N`.
    #[track_caller]
    pub fn why(&self, count: usize) -> String {
        self.json_when(&["why"], |jobs| {
            jobs[0]["waits"].as_array().is_some_and(|it| it.len() == count)
        });
        let text = self.text(&["why"]);
        let words =
            text.split(' ').map(|word| match word.contains('.') && word.parse::<f64>().is_ok() {
                true => "N",
                false => word,
            });
        words.collect::<Vec<_>>().join(" ")
    }

    pub async fn client(&self) -> IntrospectionClient<Channel> {
        let endpoint = Channel::from_shared(format!("http://{}", self.address)).unwrap();
        IntrospectionClient::new(endpoint.timeout(PATIENCE).connect().await.unwrap())
    }

    /// The whole HTTP response.
    pub fn metrics(&self, token: &str) -> String {
        let (mut stream, mut response) =
            (TcpStream::connect(&self.address).unwrap(), String::new());
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        write!(stream, "GET /metrics HTTP/1.0\r\nAuthorization: Bearer {token}\r\n\r\n").unwrap();
        stream.read_to_string(&mut response).unwrap();
        response
    }
}
