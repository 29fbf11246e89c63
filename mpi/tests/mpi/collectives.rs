//! Collectives, communicators and topologies.

use farwin_testkit::farwin_run;

use crate::build::{compile, scratch};
use crate::fortran::passes_in_every_binding;
use crate::programs::{c_programs, passes};

c_programs! {
    collectives_deliver_every_part: "standard/collectives",
    random_collectives_do_what_their_definitions_say: "farwin/seeded_collectives",
    an_all_reduce_of_any_length_keeps_rank_order_and_finds_a_mismatch: "farwin/all_reduce",
    communicators_and_groups_order_their_ranks: "standard/communicators",
    topologies_name_their_neighbours_and_trade_with_them: "standard/topologies",
    a_wrong_collective_has_its_class_and_spoils_no_other: "farwin/wrong_collectives",
}

#[test]
fn collectives_hold_with_more_ranks_than_one_step_reaches() {
    let folder = scratch();
    let program = compile("farwin/seeded_collectives", folder.path(), &[]);
    passes(farwin_run(19, "shm").arg(program).args(["1000", "40"]));
}

#[test]
fn collectives_hold_both_on_one_crowded_host_and_across_hosts() {
    let folder = scratch();
    for name in ["farwin/all_reduce", "farwin/wrong_collectives", "standard/collectives"] {
        let program = compile(name, folder.path(), &[]);
        let ranks = std::thread::available_parallelism().unwrap().get().clamp(5, 63) + 1;
        passes(farwin_run(ranks, "shm").arg(&program));
        let script = r#"FARWIN_HOST_ID=host$((FARWIN_RANK % 2)) exec "$0""#;
        passes(farwin_run(5, "auto").args(["sh", "-c", script]).arg(&program));
    }
}

#[test]
#[ignore = "needs gfortran"]
fn collectives_take_arrays_of_handles_and_sections_with_gfortran() {
    passes_in_every_binding("farwin/collectives.F90");
}
