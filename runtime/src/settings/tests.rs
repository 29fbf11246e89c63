use std::time::Duration;

use super::table::TABLE;
use super::*;

const SERVED: &str = "FARWIN_COORDINATOR=head:1;FARWIN_TOKEN=secret";
const STEP: &str = "SLURM_JOB_ID=7;SLURM_STEP_ID=0;SLURM_PROCID=1;SLURM_STEP_NUM_TASKS=2";
const MPIRUN: &str = "OMPI_COMM_WORLD_RANK=2;OMPI_COMM_WORLD_SIZE=3;PMIX_NAMESPACE=prte@1";
const HYDRA: &str = "PMI_RANK=3;PMI_SIZE=4";
const TORCHRUN: &str = "RANK=4;WORLD_SIZE=5;TORCHELASTIC_RUN_ID=train";

/// Each part is a list such as `A=1;B=2`. The last value of a name counts.
fn read(parts: &[&str]) -> Result<Settings> {
    let pairs = || parts.iter().flat_map(|part| part.split(';')).flat_map(|it| it.split_once('='));
    let value = |name: &str| pairs().rfind(|&(key, _)| key == name).map(|(_, value)| value.into());
    Settings::read(&Variables(&value))
}

fn launch(parts: &[&str]) -> Launch {
    read(&[&[SERVED], parts].concat()).unwrap().launch.unwrap()
}

#[track_caller]
fn assert_refused(parts: &[&str], expected: &str) {
    let message = read(parts).err().expect("an error").to_string();
    assert!(message.contains(expected), "{message}");
}

#[test]
fn every_default_is_a_value_that_its_setting_accepts() {
    for row in TABLE {
        assert!(row.default.is_none_or(row.is_valid), "{}", row.name);
    }
}

#[test]
fn case_spaces_and_blank_values_do_not_matter() {
    let Settings { launch, cpus, means: Means { forced, cross_memory, .. }, .. } = read(&[
        "FARWIN_TRANSPORT= TCP\r\n;FARWIN_CPUS=0, 2-3;FARWIN_COORDINATOR= ;FARWIN_CROSS_MEMORY=Off",
    ])
    .unwrap();
    assert!(launch.is_none() && !cross_memory);
    assert_eq!((forced, cpus.unwrap().count()), (Some(TransportKind::Tcp), 3));
}

#[test]
fn times_are_read_with_or_without_a_unit() {
    for (text, millis) in [("", 120_000), ("3", 3000), ("1.5 S", 1500), ("2min", 120_000)] {
        let timeout = launch(&[HYDRA, &format!("FARWIN_JOIN_TIMEOUT={text}")]).timeout;
        assert_eq!(timeout, Duration::from_millis(millis), "{text}");
    }
    assert_eq!(launch(&[HYDRA, "FARWIN_JOIN_TIMEOUT=off"]).timeout, farwin_engine::time::LONGEST);
    for text in ["nan", "inf", "-1", "s", "3 weeks", "１"] {
        assert_refused(&[&format!("FARWIN_JOIN_TIMEOUT={text}")], "FARWIN_JOIN_TIMEOUT is");
    }
}

#[test]
fn a_bad_or_missing_value_names_its_variable() {
    assert_refused(
        &["FARWIN_TRANSPORT=verbs"],
        "FARWIN_TRANSPORT is \"verbs\", but it accepts auto",
    );
    assert_refused(&["FARWIN_CPUS=0-99999"], "FARWIN_CPUS");
    assert_refused(&["FARWIN_SIZE=0"], "FARWIN_SIZE");
    assert_refused(&["FARWIN_COORDINATOR=::1"], "it accepts HOST:PORT or [IPV6]:PORT");
    assert_refused(&[SERVED, "FARWIN_SIZE=2"], "FARWIN_RANK must be set");
    assert_refused(&[SERVED, HYDRA, "FARWIN_SIZE=3"], "mpiexec says that this is rank 3, but");
    assert_refused(&[SERVED, HYDRA, "FARWIN_TOKEN="], "FARWIN_TOKEN or FARWIN_TOKEN_FILE must");
    assert_refused(&[SERVED, HYDRA, "PMI_SIZE=many"], "PMI_SIZE is \"many\"");
}

#[test]
fn a_bad_token_is_not_shown() {
    let token = format!("FARWIN_TOKEN={}", "secret".repeat(200));
    let message = read(&[SERVED, HYDRA, &token]).err().unwrap().to_string();
    assert_eq!(message, "FARWIN_TOKEN accepts only up to 1,024 bytes of text");
}

#[test]
fn a_token_file_is_read_however_it_was_saved() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let named = format!("FARWIN_TOKEN_FILE={}", file.path().display());
    for text in ["Open Sesame", "Open Sesame\n", "\u{feff}Open Sesame\r\n\r\n"] {
        std::fs::write(&file, text).unwrap();
        assert_eq!(launch(&[HYDRA, &named, "FARWIN_TOKEN="]).token, "Open Sesame");
    }
    assert_eq!(launch(&[HYDRA, &named]).token, "secret");
    for (path, cause) in [("/dev/null", "empty"), ("/dev/zero", "longer"), ("/absent", "No such")] {
        let named = format!("FARWIN_TOKEN=;FARWIN_TOKEN_FILE={path}");
        assert_refused(&[SERVED, HYDRA, &named], &format!("FARWIN_TOKEN_FILE is {path:?}"));
        assert_refused(&[SERVED, HYDRA, &named], cause);
    }
}

#[test]
fn the_innermost_launcher_places_a_rank_and_settings_win_over_it() {
    let indexed = "JOB_COMPLETION_INDEX=5";
    for (parts, expected) in [
        (&[STEP, indexed][..], (1, 2, "7.0")),
        (&[STEP, MPIRUN], (2, 3, "prte@1")),
        (&[STEP, HYDRA], (3, 4, "7.0")),
        (&["PMIX_RANK=1;PMIX_NAMESPACE=prte@2;FARWIN_SIZE=3"], (1, 3, "prte@2")),
        (&[STEP, "PMIX_RANK=1;PMIX_NAMESPACE=slurm.pmix.7.0;PALS_RANKID=1"], (1, 2, "7.0")),
        (&[STEP, "SLURM_STEP_NUM_TASKS=1;RANK=4;WORLD_SIZE=5"], (4, 5, "")),
        (&["PALS_RANKID=2;PALS_APID=ab-12;PMI_SIZE=3"], (2, 3, "ab-12")),
        (&["FLUX_TASK_RANK=2;FLUX_JOB_SIZE=3;FLUX_JOB_ID=f1"], (2, 3, "f1")),
        (&[indexed, "FARWIN_SIZE=6;HOSTNAME=heat-5"], (5, 6, "heat")),
        (&[STEP, MPIRUN, TORCHRUN], (4, 5, "train")),
        (&[STEP, "RANK=4;WORLD_SIZE=5"], (1, 2, "7.0")),
        (&[indexed, "FARWIN_SIZE=6"], (5, 6, "")),
        (&[STEP, "FARWIN_JOB=Mine"], (1, 2, "Mine")),
        (&[STEP, "FARWIN_RANK=0"], (0, 2, "7.0")),
        (&[STEP, "FARWIN_RANK=0;FARWIN_SIZE=3"], (0, 3, "")),
        (&[STEP, "PMI_RANK=?;FARWIN_RANK=8;FARWIN_SIZE=9"], (8, 9, "")),
    ] {
        let Launch { rank, size, job, .. } = launch(parts);
        assert_eq!((rank.0, size, &*job), expected, "{parts:?}");
    }
}

#[test]
fn the_ranks_of_one_launch_agree_on_an_id_that_no_other_launch_has() {
    // `#` stands for the rank, and `?` for what differs between two launches.
    for variables in [
        "TORCHELASTIC_RUN_ID=none;RANK=#;WORLD_SIZE=2;MASTER_ADDR=head;MASTER_PORT=2950?",
        "TORCHELASTIC_RUN_ID=100;RANK=#;WORLD_SIZE=2;MASTER_ADDR=node?;MASTER_PORT=29500",
        "RANK=#;WORLD_SIZE=2;MASTER_ADDR=localhost;MASTER_PORT=2950?",
        "SLURM_JOB_ID=7;SLURM_STEP_ID=?;SLURM_PROCID=#;PMI_JOBID=7;PMI_RANK=#;PMI_SIZE=2",
        "SLURM_JOB_ID=7;SLURM_STEP_ID=?;SLURM_PROCID=#;SLURM_STEP_NUM_TASKS=2;FARWIN_JOB=same",
        "SLURM_JOB_ID=7;SLURM_STEP_ID=?;SLURM_PROCID=#;SLURM_STEP_NUM_TASKS=2;FARWIN_RANK=#",
        "OMPI_COMM_WORLD_RANK=#;OMPI_COMM_WORLD_SIZE=2;PMIX_NAMESPACE=prterun-head-?@1",
        "PMI_RANK=#;PMI_SIZE=2;PALS_RANKID=#;PALS_APID=a?",
        "PMI_RANK=#;PMI_SIZE=2;I_MPI_HYDRA_UUID=a?",
        "JOB_COMPLETION_INDEX=#;FARWIN_SIZE=2;HOSTNAME=heat?-#;FARWIN_JOB=same",
    ] {
        let id =
            |job, rank| launch(&[&variables.replace('?', job).replace('#', rank)]).origin.launch;
        assert!(id("1", "0") == id("1", "1") && id("1", "0") != id("2", "0"), "{variables}");
    }
}

#[test]
fn a_log_filter_that_would_log_nothing_is_understood_or_refused() {
    let filter = |text| log_filter::parse(text).map(|filter| filter.to_string());
    for (text, meant) in [
        ("WARNING", "warn"),
        ("none", "off"),
        ("farwin-server = Verbose", "farwin_server=debug"),
        ("farwin_tcp::link", "farwin_tcp::link=trace"),
        ("solver=info, warning,", "solver=info,warn"),
    ] {
        assert_eq!(filter(text).as_deref(), Some(meant), "{text}");
    }
    for text in
        ["degub", "warn,degub", "server=debug", "warn,farwin_sever=debug", "farwin=loud", ","]
    {
        assert_eq!(filter(text), None, "{text}");
    }
}

#[test]
fn slurms_batch_and_interactive_shells_are_no_ranks() {
    let shell = "SLURM_JOB_ID=7;SLURM_PROCID=0;SLURM_NTASKS=64";
    for step in ["", "SLURM_STEP_ID=4294967290;SLURM_STEP_NUM_TASKS=64", "SLURM_STEP_ID=-6"] {
        assert!(read(&[shell, step]).unwrap().launch.is_none(), "{step}");
    }
}

#[test]
fn one_of_several_ranks_never_runs_alone() {
    let first = "SLURM_PROCID=0;OMPI_COMM_WORLD_RANK=;PMI_RANK=";
    for parts in [&[STEP, first][..], &[MPIRUN], &[HYDRA], &[TORCHRUN], &["FARWIN_SIZE=2"]] {
        assert_refused(parts, "FARWIN_COORDINATOR is not set; put `farwin serve --` before");
    }
    assert_refused(&["JOB_COMPLETION_INDEX=0"], "FARWIN_SIZE must be set");
    for rank in
        ["PMI_PORT=nonsense;PMI_ID=0", "PMIX_RANK=0", "PALS_RANKID=0", "RANK=0", "ALPS_APP_PE=0"]
    {
        assert_refused(&[rank], "how many ranks there are, so FARWIN_SIZE must be set");
        assert!(read(&[rank, "FARWIN_RANK=0;FARWIN_SIZE=1"]).unwrap().launch.is_none());
    }
    for (name, value) in [("WORLD_SIZE", 2), ("PMI_FD", 9), ("SLURM_PROCID", 1), ("PALS_APID", 1)] {
        assert_refused(&[&format!("{name}={value}")], &format!("{name} shows that a launcher"));
    }
    assert_refused(&["RANK=0;WORLD_SIZE=2"], "FARWIN_COORDINATOR is not set");
    assert!(read(&["RANK=captain;WORLD_SIZE=1;LOCAL_RANK=-1"]).unwrap().launch.is_none());
    assert!(read(&["PMI_RANK=0;PMI_SIZE=1"]).unwrap().launch.is_none());
}

#[test]
fn an_unknown_variable_is_given_the_nearest_name() {
    for (name, nearest) in [
        ("FARWIN_TRANSPROT", "FARWIN_TRANSPORT"),
        ("farwin_rank", "FARWIN_RANK"),
        ("FARWIN_DEVICE", "FARWIN_RDMA_DEVICE"),
        ("FARWIN_TOKENFILE", "FARWIN_TOKEN_FILE"),
    ] {
        let warning = unknown::warning(name).unwrap();
        assert!(warning.ends_with(&format!("did you mean {nearest}?")), "{warning}");
    }
    for name in TABLE.iter().map(|row| row.name).chain(["PATH", "FARWINDS"]) {
        assert_eq!(unknown::warning(name), None);
    }
}
