//! Looking inside real jobs.

mod figures;
mod reaching;
mod stage;
mod stuck;
