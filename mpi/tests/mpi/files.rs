//! Datatypes and files.

use crate::programs::c_programs;

c_programs! {
    datatypes_pick_their_elements_and_recall_their_making: "standard/datatypes",
}
