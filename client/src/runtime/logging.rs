//! `FARWIN_LOG`.

use std::io::Write;

use tracing_subscriber::EnvFilter;

/// Logs to standard error what `FARWIN_LOG` asks for, unless the program has its own subscriber.
pub fn start_logging() {
    let Ok(filter) = std::env::var("FARWIN_LOG") else { return };
    match EnvFilter::builder().parse(filter.trim()) {
        Ok(filter) => {
            let subscriber = tracing_subscriber::fmt().with_env_filter(filter);
            let _ = subscriber.with_writer(std::io::stderr).log_internal_errors(false).try_init();
        }
        Err(cause) => complain(format_args!(
            "ignoring FARWIN_LOG={filter:?}: {cause}; try debug, or farwin_server=debug"
        )),
    }
}

/// Writes one line to standard error in one piece, and does not panic if that is closed.
pub fn complain(message: impl std::fmt::Display) {
    let _ = std::io::stderr().write_all(format!("farwin: {message}\n").as_bytes());
}
