//! MPI-style one-sided windows over RDMA, TCP and shared memory.

pub mod control;
