//! Internal to farwin: the transport over RDMA verbs.
