//! The C interface, tested with C programs.
//!
//! Those in `c/standard` hold on any MPI library, and those in `c/farwin` check what farwin adds.

mod build;
mod header;
mod programs;
mod tools;
