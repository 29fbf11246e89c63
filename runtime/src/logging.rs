//! `FARWIN_LOG`.

use farwin_engine::Result;

use crate::settings::{ENVIRONMENT, table};

/// Logs to standard error what `FARWIN_LOG` asks for, unless the program has its own subscriber.
pub fn start_logging() -> Result<()> {
    if let Some(filter) = ENVIRONMENT.get(&table::LOG)? {
        let subscriber = tracing_subscriber::fmt().with_env_filter(filter).with_ansi(false);
        let _ = subscriber.with_writer(std::io::stderr).log_internal_errors(false).try_init();
    }
    Ok(())
}
