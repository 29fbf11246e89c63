//! The MPI library, tested with the programs in `c` and `fortran`.
//!
//! Those in `standard` hold on any MPI library, and those in `farwin` check what farwin adds.

mod build;
mod collectives;
mod faults;
mod files;
mod fortran;
mod header;
mod programs;
mod rails;
mod tools;
