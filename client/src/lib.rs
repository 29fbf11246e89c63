//! MPI-style one-sided windows over RDMA, TCP and shared memory.
