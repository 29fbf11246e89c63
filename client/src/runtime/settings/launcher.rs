//! What other people's launchers tell the processes that they start.

use farwin_core::{Result, error};

use super::variables::Variables;

/// A process's place, as far as its launcher tells.
pub struct Placement {
    /// The launcher's name, for people.
    pub launcher: &'static str,
    /// From 0.
    pub rank: u32,
    /// Not every launcher tells it.
    pub size: Option<u32>,
    /// Made of the launcher's ids, if it has any.
    pub job: Option<String>,
}

struct Launcher {
    name: &'static str,
    /// Whether the variables below, if they are set, are this launcher's word on this process.
    applies: fn(&Variables) -> bool,
    rank: &'static str,
    size: Option<&'static str>,
    ids: &'static [&'static str],
}

/// Launchers nest, and a process inherits the variables of all. The innermost come first.
const LAUNCHERS: [Launcher; 6] = [
    Launcher {
        name: "torchrun",
        applies: |variables| variables.0("TORCHELASTIC_RUN_ID").is_some(),
        rank: "RANK",
        size: Some("WORLD_SIZE"),
        ids: &["TORCHELASTIC_RUN_ID"],
    },
    Launcher {
        name: "mpirun",
        applies: |_| true,
        rank: "OMPI_COMM_WORLD_RANK",
        size: Some("OMPI_COMM_WORLD_SIZE"),
        ids: &["PMIX_NAMESPACE"],
    },
    // Hydra has no id for a job. `srun --mpi=pmi2` sets the same variables, and has one.
    Launcher {
        name: "mpiexec",
        applies: |_| true,
        rank: "PMI_RANK",
        size: Some("PMI_SIZE"),
        ids: &["PMI_JOBID"],
    },
    Launcher {
        name: "mpiexec -pmi-port",
        applies: |variables| variables.0("PMI_PORT").is_some(),
        rank: "PMI_ID",
        size: None,
        ids: &[],
    },
    Launcher {
        name: "srun",
        applies: is_in_a_slurm_step,
        rank: "SLURM_PROCID",
        size: Some("SLURM_STEP_NUM_TASKS"),
        ids: &["SLURM_JOB_ID", "SLURM_STEP_ID"],
    },
    Launcher {
        name: "Kubernetes",
        applies: |_| true,
        rank: "JOB_COMPLETION_INDEX",
        size: None,
        ids: &[],
    },
];

/// A batch script has no step id, and the shell of `salloc` has one of those that Slurm reserves.
fn is_in_a_slurm_step(variables: &Variables) -> bool {
    const FIRST_RESERVED: u32 = 0xffff_fff0;
    let step = variables.text("SLURM_STEP_ID").ok().flatten();
    step.and_then(|step| step.parse().ok()).is_some_and(|step: u32| step < FIRST_RESERVED)
}

impl Placement {
    /// From the launcher that started this process, if one did.
    pub fn read(variables: &Variables) -> Result<Option<Self>> {
        for launcher in LAUNCHERS.iter().filter(|launcher| (launcher.applies)(variables)) {
            let number = |name| launcher.number(variables, name);
            let Some(rank) = number(launcher.rank)? else { continue };
            let size = launcher.size.map(number).transpose()?.flatten();
            let ids = launcher.ids.iter().filter_map(|id| variables.text(id).transpose());
            let job = Some(ids.collect::<Result<Vec<_>>>()?.join(".")).filter(|id| !id.is_empty());
            return Ok(Some(Self { launcher: launcher.name, rank, size, job }));
        }
        Ok(None)
    }
}

impl Launcher {
    fn number(&self, variables: &Variables, name: &str) -> Result<Option<u32>> {
        let Some(text) = variables.text(name)? else { return Ok(None) };
        let bad = |_| error!(Arg, "{name} is {text:?}, but {} sets it to a number", self.name);
        text.parse().map(Some).map_err(bad)
    }
}
