//! What other people's launchers tell the processes that they start.

use farwin_engine::{Result, error};

use super::identity::{self, Identity};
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
    /// The same for all the ranks of one launch, and for no others.
    pub(super) launch: Option<String>,
}

pub struct Launcher {
    pub name: &'static str,
    /// Whether the variables below, if they are set, are this launcher's word on this process.
    applies: fn(&Variables) -> bool,
    rank: &'static str,
    size: Option<&'static str>,
    identity: fn(&Variables) -> Option<Identity>,
}

/// The launchers that may answer in PMI's wire protocol.
pub(super) const PMI: [&str; 2] = ["mpiexec", "mpiexec -pmi-port"];

/// Launchers nest, and a process inherits the variables of all. The innermost come first.
const LAUNCHERS: [Launcher; 16] = [
    Launcher {
        name: "torchrun",
        applies: |variables| variables.word("TORCHELASTIC_RUN_ID").is_some(),
        rank: "RANK",
        size: Some("WORLD_SIZE"),
        identity: identity::of_torch,
    },
    Launcher {
        name: "mpirun",
        applies: |_| true,
        rank: "OMPI_COMM_WORLD_RANK",
        size: Some("OMPI_COMM_WORLD_SIZE"),
        identity: identity::of_open_mpi,
    },
    Launcher {
        name: PMI[0],
        applies: |_| true,
        rank: "PMI_RANK",
        size: Some("PMI_SIZE"),
        identity: identity::of_pmi,
    },
    Launcher {
        name: PMI[1],
        applies: |variables| variables.word("PMI_PORT").is_some(),
        rank: "PMI_ID",
        size: None,
        identity: |_| None,
    },
    Launcher {
        name: "mpirun_rsh",
        applies: |_| true,
        rank: "MV2_COMM_WORLD_RANK",
        size: Some("MV2_COMM_WORLD_SIZE"),
        identity: |variables| Identity::made_of(variables, &["MPIRUN_HOST", "MPIRUN_ID"]),
    },
    Launcher {
        name: "jsrun",
        applies: |_| true,
        rank: "JSM_NAMESPACE_RANK",
        size: Some("JSM_NAMESPACE_SIZE"),
        identity: |variables| Identity::made_of(variables, &["LSB_JOBID", "PMIX_NAMESPACE"]),
    },
    Launcher {
        name: "Flux",
        applies: |_| true,
        rank: "FLUX_TASK_RANK",
        size: Some("FLUX_JOB_SIZE"),
        identity: |variables| Identity::made_of(variables, &["FLUX_JOB_ID"]),
    },
    Launcher {
        name: "horovodrun",
        applies: |_| true,
        rank: "HOROVOD_RANK",
        size: Some("HOROVOD_SIZE"),
        identity: |variables| {
            let ids = ["HOROVOD_GLOO_RENDEZVOUS_ADDR", "HOROVOD_GLOO_RENDEZVOUS_PORT"];
            Identity::made_of(variables, &ids)
        },
    },
    // In a step that only started its daemons, Slurm's numbers are those of the daemons.
    Launcher {
        applies: |variables| {
            variables.word("PMIX_NAMESPACE").is_some_and(|name| !name.starts_with("slurm."))
        },
        ..PMIX
    },
    // A step of one task may be a launcher that gives its ranks only these.
    Launcher {
        applies: |variables| {
            is_over_one(variables, "WORLD_SIZE") && !is_over_one(variables, "SLURM_STEP_NUM_TASKS")
        },
        ..BARE
    },
    Launcher {
        name: "srun",
        applies: |variables| identity::of_slurm(variables).is_some(),
        rank: "SLURM_PROCID",
        size: Some("SLURM_STEP_NUM_TASKS"),
        identity: identity::of_slurm,
    },
    Launcher {
        name: "PALS",
        applies: |_| true,
        rank: "PALS_RANKID",
        size: Some("PMI_SIZE"),
        identity: |variables| Identity::made_of(variables, &["PALS_APID"]),
    },
    Launcher {
        name: "aprun",
        applies: |_| true,
        rank: "ALPS_APP_PE",
        size: None,
        identity: |variables| Identity::made_of(variables, &["ALPS_APP_ID"]),
    },
    PMIX,
    Launcher {
        name: "Kubernetes",
        applies: |_| true,
        rank: "JOB_COMPLETION_INDEX",
        size: None,
        identity: identity::of_kubernetes,
    },
    BARE,
];

const PMIX: Launcher = Launcher {
    name: "PMIx",
    applies: |_| true,
    rank: "PMIX_RANK",
    size: None,
    identity: |variables| Identity::made_of(variables, &["PMIX_NAMESPACE"]),
};

/// DeepSpeed, Kubeflow and many scripts. So common a name may also mean something else.
pub const BARE: Launcher = Launcher {
    name: "the launcher that set RANK",
    applies: |variables| variables.count("RANK").is_some(),
    rank: "RANK",
    size: Some("WORLD_SIZE"),
    identity: identity::of_torch,
};

/// Each shows that there are other ranks, if it is at least this.
const TRACES: [(&str, u32); 17] = [
    ("WORLD_SIZE", 2),
    ("PMI_SIZE", 2),
    ("OMPI_COMM_WORLD_SIZE", 2),
    ("MV2_COMM_WORLD_SIZE", 2),
    ("MPIRUN_NPROCS", 2),
    ("MP_PROCS", 2),
    ("MPI_LOCALNRANKS", 2),
    ("PALS_LOCAL_SIZE", 2),
    ("LOCAL_WORLD_SIZE", 2),
    ("PMI_FD", 0),
    ("MPI_RANK", 0),
    ("MPI_RANKID", 0),
    ("PALS_LOCAL_RANKID", 0),
    ("LOCAL_RANK", 1),
    ("MPI_LOCALRANKID", 1),
    ("SLURM_PROCID", 1),
    ("OMPI_COMM_WORLD_LOCAL_RANK", 1),
];

fn is_over_one(variables: &Variables, name: &str) -> bool {
    variables.count(name).is_some_and(|count| count > 1)
}

impl Placement {
    /// From the launcher that started this process, if one did.
    pub fn read(variables: &Variables) -> Result<Option<Self>> {
        for launcher in LAUNCHERS.iter().filter(|launcher| (launcher.applies)(variables)) {
            let number = |name| launcher.number(variables, name);
            let Some(rank) = number(launcher.rank)? else { continue };
            let size = launcher.size.map(number).transpose()?.flatten();
            let (job, launch) = (launcher.identity)(variables).map(|it| (it.name, it.id)).unzip();
            return Ok(Some(Self { launcher: launcher.name, rank, size, job, launch }));
        }
        Ok(None)
    }

    /// A variable which shows that some launcher is at work, for a process that has no placement.
    pub(super) fn trace(variables: &Variables) -> Option<&'static str> {
        let counts = |&(name, least): &_| variables.count(name).is_some_and(|count| count >= least);
        let is_set = |name: &&str| variables.word(name).is_some();
        let ids = ["PMIX_NAMESPACE", "PMI_PORT", "PALS_APID", "TORCHELASTIC_RUN_ID"];
        TRACES.into_iter().find(counts).map(|(name, _)| name).or(ids.into_iter().find(is_set))
    }
}

impl Launcher {
    fn number(&self, variables: &Variables, name: &str) -> Result<Option<u32>> {
        let Some(text) = variables.text(name)? else { return Ok(None) };
        let bad = |_| error!(Arg, "{name} is {text:?}, but {} sets it to a number", self.name);
        text.parse().map(Some).map_err(bad)
    }
}
