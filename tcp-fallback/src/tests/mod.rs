//! Whole transports talking over loopback. One thread drives them all, so a test chooses who runs.

mod connecting;
mod failure;
mod job;
mod moving;
mod sleeping;
mod strangers;
