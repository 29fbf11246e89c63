//! Compiles the schema with protox, so that building needs no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=farwin");
    let schema = protox::compile(["farwin/v1/coordinator.proto"], ["."])?;
    tonic_prost_build::configure()
        .build_transport(false)
        // One answer goes to every rank, and `Bytes` are cloned without a copy.
        .bytes(".")
        .skip_debug([".farwin.v1.RemoteKey"])
        .compile_fds(schema)?;
    Ok(())
}
