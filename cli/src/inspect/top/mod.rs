//! `farwin top`: a live view of one job.

mod heat;
mod sample;
mod screen;

use std::io::{IsTerminal, stdout};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};

use super::api::{Handle, Selection};
use sample::Sample;

const PERIOD: Duration = Duration::from_secs(1);

struct Top<'a> {
    selection: &'a Selection,
    /// Or why there is none.
    job: Result<Handle, String>,
    /// The id of the window whose traffic is shown.
    window: Option<String>,
    /// The latest sample, or why there is none.
    shown: Result<Sample, String>,
}

enum Next {
    Sample,
    Job,
    Quit,
}

pub async fn show(selection: &Selection) -> Result<()> {
    ensure!(stdout().is_terminal(), "`farwin top` needs a terminal; try `farwin ls --json`");
    let job = Ok(selection.some_jobs().await?.swap_remove(0));
    let top = Top { selection, job, window: None, shown: Err(String::new()) };
    let outcome = match ratatui::try_init().context("cannot take over the terminal") {
        Ok(mut terminal) => top.run(&mut terminal).await,
        Err(cause) => Err(cause),
    };
    let _ = ratatui::try_restore();
    outcome
}

impl Top<'_> {
    async fn run(mut self, terminal: &mut DefaultTerminal) -> Result<()> {
        loop {
            self.sample().await;
            match self.interact(terminal)? {
                Next::Sample if self.shown.is_ok() => {}
                Next::Sample | Next::Job => self.next_job().await,
                Next::Quit => return Ok(()),
            }
        }
    }

    async fn sample(&mut self) {
        let job = match &self.job {
            Ok(job) => job,
            Err(why) => return self.shown = Err(why.clone()),
        };
        let sample = Sample::take(job, self.window.as_deref(), self.shown.as_ref().ok()).await;
        self.shown = sample.map_err(|cause| format!("job {}: {cause}", job.title()));
        self.window = self.shown.as_ref().ok().and_then(|sample| sample.selected.clone());
    }

    async fn next_job(&mut self) {
        let mut warning = None;
        let (jobs, why_none) = match self.selection.jobs(|cause| warning = Some(cause)).await {
            Ok(jobs) => (jobs, self.selection.nothing_found()),
            Err(cause) => (Vec::new(), format!("{:#}", warning.unwrap_or(cause))),
        };
        let is_shown = |job: &Handle| {
            self.job.as_ref().is_ok_and(|shown| {
                (&shown.coordinator.address, &shown.job.name)
                    == (&job.coordinator.address, &job.job.name)
            })
        };
        let next = jobs.iter().position(is_shown).map_or(0, |index| (index + 1) % jobs.len());
        (self.job, self.window) = (jobs.into_iter().nth(next).ok_or(why_none), None);
        self.shown = Err(String::new());
    }

    /// Draws and reads keys until there is something to ask the coordinator.
    fn interact(&mut self, terminal: &mut DefaultTerminal) -> Result<Next> {
        let deadline = Instant::now() + PERIOD;
        loop {
            terminal.draw(|frame| screen::draw(frame, self.shown.as_ref()))?;
            if !event::poll(deadline.saturating_duration_since(Instant::now()))? {
                return Ok(Next::Sample);
            }
            let Event::Key(KeyEvent { code, modifiers, .. }) = event::read()? else { continue };
            let step = match code {
                KeyCode::Char('q') | KeyCode::Esc => return Ok(Next::Quit),
                KeyCode::Char('c') if modifiers == KeyModifiers::CONTROL => return Ok(Next::Quit),
                KeyCode::Tab => return Ok(Next::Job),
                KeyCode::Up | KeyCode::Char('k') => -1,
                KeyCode::Down | KeyCode::Char('j') => 1,
                _ => continue,
            };
            if let Some(window) = self.shown.as_ref().ok().and_then(|sample| sample.neighbour(step))
            {
                self.window = Some(window);
                return Ok(Next::Sample);
            }
        }
    }
}
