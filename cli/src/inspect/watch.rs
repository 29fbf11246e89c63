//! `farwin watch`: events, until the coordinators stop.

use std::io::{Write, stdout};

use anyhow::{Context, Result, bail};
use farwin_proto::introspection::{printable, word};
use farwin_proto::v1::Event;
use tokio_stream::{StreamExt, StreamMap};

use super::api::{Failed, warn};
use super::{View, json, text};
use crate::complain;

pub async fn watch(View { selection, json }: &View) -> Result<()> {
    let mut streams = StreamMap::new();
    for coordinator in selection.coordinators(&mut warn)? {
        let events = coordinator.events(selection.job.clone().unwrap_or_default()).await;
        let events = events.with_context(|| coordinator.cannot_ask())?;
        streams.insert(coordinator.address, events);
    }
    if streams.is_empty() {
        bail!("{}", selection.nothing_found());
    }
    complain(format_args!("watching {}", streams.keys().cloned().collect::<Vec<_>>().join(", ")));
    while let Some((address, event)) = streams.next().await {
        let event =
            event.map_err(Failed).with_context(|| format!("lost the events of {address}"))?;
        match json {
            true => json::print(&json::of("Event", &event)?)?,
            false => writeln!(stdout(), "{}", describe(&event))?,
        }
    }
    Ok(())
}

fn describe(event: &Event) -> String {
    let (seconds, millis) = (event.unix_millis / 1000, event.unix_millis % 1000);
    let time = format!(
        "{:02}:{:02}:{:02}.{millis:03}Z",
        seconds / 3600 % 24,
        seconds / 60 % 60,
        seconds % 60
    );
    let kind = word(event.kind().as_str_name(), "EVENT_KIND_");
    let which = event.rank.map_or_else(|| printable(&event.window), |rank| rank.to_string());
    let what = if which.is_empty() { kind } else { kind.replacen(' ', &format!(" {which} "), 1) };
    let separator = if event.detail.is_empty() { "" } else { ": " };
    format!(
        "{time}  {}  {what}{separator}{}",
        text::job_title(&event.job),
        printable(&event.detail)
    )
}
