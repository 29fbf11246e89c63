//! The farwin.v1 gRPC schema and its generated code.
