//! Datatypes and files.

use crate::programs::c_programs;

c_programs! {
    datatypes_pick_their_elements_and_recall_their_making: "standard/datatypes",
    packed_data_comes_back_and_elements_are_counted: "standard/packing",
    the_corners_of_datatypes_follow_the_standard: "farwin/types",
}
