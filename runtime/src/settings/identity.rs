//! What tells the ranks of one launch from those of any other.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::net::IpAddr;
use std::path::Path;
use std::{env, fs};

use super::variables::Variables;

pub struct Identity {
    /// For people. Two launches may share it.
    pub name: String,
    pub id: String,
}

impl Identity {
    /// From those of `names` that are set, if any is.
    pub fn made_of(variables: &Variables, names: &[&str]) -> Option<Self> {
        let ids: Vec<_> = names.iter().filter_map(|name| variables.word(name)).collect();
        (!ids.is_empty()).then(|| Self::named(ids.join(".")))
    }

    pub fn named(name: String) -> Self {
        Self { id: name.clone(), name }
    }

    fn and(self, more: Option<String>) -> Self {
        Self { id: format!("{} {}", self.id, more.unwrap_or_default()), ..self }
    }
}

/// A batch script has no step id, and the shell of `salloc` has one of those that Slurm reserves.
pub fn of_slurm(variables: &Variables) -> Option<Identity> {
    const FIRST_RESERVED: u32 = 0xffff_fff0;
    variables.count("SLURM_STEP_ID").filter(|&step| step < FIRST_RESERVED)?;
    Identity::made_of(variables, &["SLURM_JOB_ID", "SLURM_STEP_ID"])
}

/// Run ids are `none` by default, and are often copied. The first rank's port is its job's alone.
pub fn of_torch(variables: &Variables) -> Option<Identity> {
    let run = variables.word("TORCHELASTIC_RUN_ID").filter(|run| run != "none");
    let Some(port) = variables.word("MASTER_PORT") else { return run.map(Identity::named) };
    let master = format!("{}:{port}", variables.word("MASTER_ADDR").unwrap_or_default());
    let identity = Identity::named(run.unwrap_or_else(|| master.clone()));
    Some(identity.and(Some(anchored(&master))))
}

/// Before version 5 the namespace has only 16 bits that differ, but each job has a random key.
pub fn of_open_mpi(variables: &Variables) -> Option<Identity> {
    let made_of = |name| Identity::made_of(variables, &[name]);
    let identity = made_of("PMIX_NAMESPACE").or_else(|| made_of("OMPI_MCA_ess_base_jobid"))?;
    Some(identity.and(variables.word("OMPI_MCA_orte_precondition_transports")))
}

/// Many launchers set `PMI_RANK`, and they agree on nothing else.
pub fn of_pmi(variables: &Variables) -> Option<Identity> {
    let made_of = |name| Identity::made_of(variables, &[name]);
    // Slurm's cray_shasta plugin gives every step the same PMI_JOBID.
    let of_a_step = || variables.word("PMI_JOBID").and_then(|_| of_slurm(variables));
    of_hydra(variables)
        .or_else(|| made_of("I_MPI_HYDRA_UUID"))
        .or_else(|| made_of("FLUX_JOB_ID"))
        .or_else(|| made_of("PALS_APID"))
        .or_else(of_a_step)
        .or_else(|| made_of("PMI_JOBID"))
}

/// Hydra sets no id, but tells each host's proxy where `mpiexec` listens. Asking over `PMI_FD`
/// would use up the connection, which a later program or another library may need.
fn of_hydra(variables: &Variables) -> Option<Identity> {
    variables.word("PMI_FD")?;
    let parent = |process: &u32| {
        let status = fs::read(format!("/proc/{process}/status")).ok()?;
        String::from_utf8_lossy(&status).split("\nPPid:\t").nth(1)?.lines().next()?.parse().ok()
    };
    let control_port = |process| {
        let line = fs::read_to_string(format!("/proc/{process}/cmdline")).ok()?;
        let mut words = line.split('\0');
        words.next().filter(|program| program.ends_with("pmi_proxy"))?;
        words.skip_while(|&word| word != "--control-port").nth(1).map(str::to_owned)
    };
    let mut ancestors = std::iter::successors(Some(std::os::unix::process::parent_id()), parent);
    let address = ancestors.find_map(control_port)?;
    Some(Identity { id: anchored(&address), name: format!("mpiexec-{address}") })
}

/// A pod of an Indexed Job is named after the job and its index, unless it has its node's name.
pub fn of_kubernetes(variables: &Variables) -> Option<Identity> {
    let hosts = fs::read_to_string("/etc/hosts").unwrap_or_default();
    let pod = (variables.word("HOSTNAME"))
        .filter(|_| !hosts.starts_with("# Kubernetes-managed hosts file (host network)"))?;
    let job = pod.strip_suffix(&format!("-{}", variables.word("JOB_COMPLETION_INDEX")?))?;
    let namespace = fs::read_to_string("/var/run/secrets/kubernetes.io/serviceaccount/namespace");
    Some(Identity::named(job.into()).and(namespace.ok()))
}

/// Loopback is another place on each machine.
fn anchored(address: &str) -> String {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    let machine = is_loopback.then(|| fs::read_to_string("/proc/sys/kernel/random/boot_id").ok());
    format!("{address} {}", machine.flatten().unwrap_or_default())
}

/// Digests of this process's command line, and of its folder and variables. They are all that
/// there is to go by for a rank that was started by hand.
pub fn looks() -> (u64, u64) {
    let mut arguments = env::args_os();
    let program = arguments.next().unwrap_or_default();
    let gives_the_rank = |word: &str| word.starts_with('-') && word.contains("rank=");
    let arguments = arguments.filter(|word| !gives_the_rank(&word.to_string_lossy()));
    let command = (Path::new(&program).file_name(), Vec::from_iter(arguments));
    let differs_within_a_job = |name: &str| {
        let name = name.to_uppercase();
        name.starts_with("FARWIN_")
            || ["_", "SHLVL", "OLDPWD", "PMI_ID", "PMI_FD"].contains(&&*name)
            || ["RANK", "INDEX", "PROCID", "LOCALID"].iter().any(|word| name.contains(word))
    };
    let variables: BTreeMap<_, _> =
        env::vars_os().filter(|(name, _)| !differs_within_a_job(&name.to_string_lossy())).collect();
    (digest(command), digest((env::current_dir().ok(), variables)))
}

/// The same in every process, and never 0.
pub fn digest(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value).max(1)
}
