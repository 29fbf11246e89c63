//! Datatypes and files.

use crate::programs::c_programs;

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
#[ignore = "needs gfortran"]
fn packing_and_files_work_in_every_binding_with_gfortran() {
    crate::fortran::passes_in_every_binding("farwin/files.F90");
}
