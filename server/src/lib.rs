//! Internal to farwin: the coordinator.
