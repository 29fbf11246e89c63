//! The farwin command.
