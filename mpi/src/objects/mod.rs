//! What the handles name. Each kind of handle has a `get`, which fails for one that is not live.

pub mod attribute;
pub mod comm;
pub mod datatype;
pub mod errhandler;
pub mod error_code;
pub mod file;
pub mod generalised;
pub mod group;
pub mod info;
pub mod name;
pub mod op;
pub mod request;
pub mod session;
pub mod win;
