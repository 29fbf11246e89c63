//! Datatypes and files.

use farwin_testkit::{farwin_run, run};

use crate::build::{compile, scratch};
use crate::programs::{c_programs, passes};

c_programs! {
    datatypes_pick_their_elements_and_recall_their_making: "standard/datatypes",
    packed_data_comes_back_and_elements_are_counted: "standard/packing",
    the_corners_of_datatypes_follow_the_standard: "farwin/types",
    every_way_to_read_and_write_a_file_works: "standard/files",
    the_corners_of_files_follow_the_standard: "farwin/files",
    random_views_agree_with_a_model: "farwin/views",
    small_pieces_cost_few_system_calls_and_lose_no_data: "farwin/pieces",
}

#[test]
fn a_file_and_its_shared_pointer_span_hosts() {
    let folder = scratch();
    let program = compile("standard/files", folder.path(), &[]);
    let script = r#"FARWIN_HOST_ID=host$((FARWIN_RANK % 2)) exec "$0""#;
    passes(farwin_run(4, "auto").args(["sh", "-c", script]).arg(program));
}

#[test]
fn the_survivors_of_a_loss_get_errors_and_keep_their_data() {
    let folder = scratch();
    let program = compile("farwin/bereft", folder.path(), &[]);
    for transport in ["shm", "tcp"] {
        let (empty, mut launch) = (scratch(), farwin_run(3, transport));
        let ended = run(launch.arg("--keep-going").arg(&program).current_dir(&empty));
        assert!(ended.stdout == "passed\n" && !ended.stderr.contains(": on rank"), "{ended:?}");
    }
}

#[test]
#[ignore = "needs gfortran"]
fn packing_and_files_work_in_every_binding_with_gfortran() {
    crate::fortran::passes_in_every_binding("farwin/files.F90");
}
