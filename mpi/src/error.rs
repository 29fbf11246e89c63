//! An error, with its MPI class.

use farwin::raw::ErrorClass;

use crate::abi::*;
use crate::handler::{Handler, Subject};
use crate::table::{self, Full, SLOTS};

pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// Boxed so that a result fits in a register on the data path.
pub struct Error(pub Box<Details>);

pub struct Details {
    /// A class, or whatever a callback of the program returned.
    pub code: i32,
    pub cause: String,
    /// Whose handler gets it, if not that of the call's own subject.
    pub subject: Option<Subject>,
    /// The handle and the handler of a subject that the call itself has freed.
    pub handler: Option<(usize, Handler)>,
}

impl Error {
    #[cold]
    pub fn new(code: i32, cause: String) -> Self {
        Self(Box::new(Details { code, cause, subject: None, handler: None }))
    }

    pub fn on(mut self, subject: Subject) -> Self {
        self.0.subject = Some(subject);
        self
    }

    pub fn handled_by(mut self, handle: usize, handler: Handler) -> Self {
        self.0.handler = Some((handle, handler));
        self
    }
}

/// Builds an [`Error`] from a class and a format string.
macro_rules! error {
    ($class:ident, $($format:tt)+) => {
        $crate::error::Error::new($crate::abi::$class, format!($($format)+))
    };
}

/// Returns an [`Error`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        if !$condition {
            return Err(error!($($error)+));
        }
    };
}

/// The error for a handle that is not in its table. `null` is the name and value of the null one.
#[cold]
pub fn invalid(class: i32, noun: &str, handle: usize, null: (&str, usize)) -> Error {
    let cause = match handle {
        _ if handle == null.1 => format!("the {noun} is {}", null.0),
        _ if table::MADE.contains(&handle) => {
            format!("the {noun} {handle:#x} has been freed, or never was one")
        }
        _ => format!("{handle:#x} is not a valid {noun}"),
    };
    Error::new(class, cause)
}

impl From<Full> for Error {
    #[cold]
    fn from(_: Full) -> Self {
        error!(MPI_ERR_NO_MEM, "all {SLOTS} handles are in use; the program must free some")
    }
}

/// The name and the description of an error class.
pub fn describe_class(code: i32) -> Option<(&'static str, &'static str)> {
    ERROR_CLASSES.iter().find(|class| class.0 == code).map(|&(_, name, text)| (name, text))
}

macro_rules! same_classes {
    ($($core:ident = $mpi:ident,)+) => {
        impl From<farwin::raw::Error> for Error {
            #[cold]
            fn from(error: farwin::raw::Error) -> Self {
                let code = match error.class() {
                    $(ErrorClass::$core => $mpi,)+
                    _ => MPI_ERR_OTHER,
                };
                Self::new(code, error.to_string())
            }
        }

        /// For an error that the core must tell other ranks of.
        impl From<Error> for farwin::raw::Error {
            fn from(Error(details): Error) -> Self {
                let class = match details.code {
                    $($mpi => ErrorClass::$core,)+
                    _ => ErrorClass::Arg,
                };
                Self::new(class, details.cause)
            }
        }
    };
}

same_classes! {
    Access = MPI_ERR_ACCESS,
    Amode = MPI_ERR_AMODE,
    Arg = MPI_ERR_ARG,
    Assert = MPI_ERR_ASSERT,
    BadFile = MPI_ERR_BAD_FILE,
    Base = MPI_ERR_BASE,
    Buffer = MPI_ERR_BUFFER,
    Comm = MPI_ERR_COMM,
    Conversion = MPI_ERR_CONVERSION,
    Count = MPI_ERR_COUNT,
    Dims = MPI_ERR_DIMS,
    Disp = MPI_ERR_DISP,
    DupDatarep = MPI_ERR_DUP_DATAREP,
    File = MPI_ERR_FILE,
    FileExists = MPI_ERR_FILE_EXISTS,
    FileInUse = MPI_ERR_FILE_IN_USE,
    Group = MPI_ERR_GROUP,
    InfoValue = MPI_ERR_INFO_VALUE,
    Io = MPI_ERR_IO,
    Keyval = MPI_ERR_KEYVAL,
    NoMem = MPI_ERR_NO_MEM,
    NoSpace = MPI_ERR_NO_SPACE,
    NoSuchFile = MPI_ERR_NO_SUCH_FILE,
    NotSame = MPI_ERR_NOT_SAME,
    Op = MPI_ERR_OP,
    ProcAborted = MPI_ERR_PROC_ABORTED,
    Quota = MPI_ERR_QUOTA,
    Rank = MPI_ERR_RANK,
    ReadOnly = MPI_ERR_READ_ONLY,
    Revoked = MPIX_ERR_REVOKED,
    RmaAttach = MPI_ERR_RMA_ATTACH,
    RmaFlavor = MPI_ERR_RMA_FLAVOR,
    RmaRange = MPI_ERR_RMA_RANGE,
    RmaShared = MPI_ERR_RMA_SHARED,
    RmaSync = MPI_ERR_RMA_SYNC,
    Root = MPI_ERR_ROOT,
    Size = MPI_ERR_SIZE,
    Topology = MPI_ERR_TOPOLOGY,
    Truncate = MPI_ERR_TRUNCATE,
    Type = MPI_ERR_TYPE,
    UnsupportedDatarep = MPI_ERR_UNSUPPORTED_DATAREP,
    UnsupportedOperation = MPI_ERR_UNSUPPORTED_OPERATION,
    Win = MPI_ERR_WIN,
}

/// Lets a step of a collective run although this rank's arguments are wrong, so that the others
/// do not wait for it, and then gives this rank's own error before any that came back.
pub fn despite<A, T>(
    arguments: Result<A>,
    step: impl FnOnce(farwin::raw::Result<A>) -> farwin::raw::Result<T>,
) -> Result<T> {
    match arguments {
        Ok(arguments) => Ok(step(Ok(arguments))?),
        Err(error) => {
            let _ = step(Err(Error::new(error.0.code, error.0.cause.clone()).into()));
            Err(error)
        }
    }
}
