//! Files that the ranks of a communicator share.
