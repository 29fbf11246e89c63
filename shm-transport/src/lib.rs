//! Internal to farwin: the transport within one host.
