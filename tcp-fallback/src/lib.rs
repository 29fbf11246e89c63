//! Internal to farwin: the transport over TCP.
