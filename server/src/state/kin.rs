//! Which ranks belong together. A launcher's id settles it; for ranks that were started by hand
//! there is only what they look like.

use std::collections::HashMap;

use farwin_proto::v1::{Join, Origin};

/// What the ranks that are listed under one name have said of where they come from.
pub struct Kin {
    /// As the ranks gave it. They are listed under another if a different job has this one.
    name: String,
    launch: u64,
    /// None once they differ.
    command: Option<u64>,
    /// By machine, since the variables of two machines always differ.
    surroundings: HashMap<String, u64>,
    /// A run that must not start, as it may hold the ranks of two jobs.
    pub contested: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Likeness {
    Same,
    /// It may be of another job, or of one whose ranks run different commands.
    Doubtful,
    Other,
}

impl Kin {
    pub fn of(join: &Join) -> Self {
        let Origin { launch, command, .. } = join.origin.unwrap_or_default();
        let (name, command) = (join.job.clone(), Some(command));
        Self { name, launch, command, surroundings: HashMap::new(), contested: None }
    }

    pub fn add(&mut self, join: &Join) {
        let Origin { command, surroundings, .. } = join.origin.unwrap_or_default();
        self.command.take_if(|known| *known != command);
        if surroundings != 0 {
            self.surroundings.entry(machine(join).into()).or_insert(surroundings);
        }
    }

    pub fn likeness(&self, join: &Join) -> Likeness {
        let Origin { launch, command, surroundings, .. } = join.origin.unwrap_or_default();
        let neighbours = self.surroundings.get(machine(join));
        if (self.launch, &self.name) != (launch, &join.job) {
            Likeness::Other
        } else if self.command == Some(command) && neighbours.is_none_or(|it| *it == surroundings) {
            Likeness::Same
        } else {
            Likeness::Doubtful
        }
    }

    /// Whether they were started by hand on several machines, where two jobs can look the same.
    pub fn may_be_mixed(&self, join: &Join) -> bool {
        self.surroundings.keys().any(|known| known != machine(join))
    }
}

fn machine(join: &Join) -> &str {
    join.member.as_ref().map_or("", |member| &member.machine)
}
