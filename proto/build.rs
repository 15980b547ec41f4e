use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

const FILES: [&str; 4] = [
    "tidings/v1/data.proto",
    "tidings/v1/backend.proto",
    "tidings/v1/client.proto",
    "tidings/link/v1/link.proto",
];

/// These show empty lists and zeroes in JSON, so that readers need no special case.
const ALWAYS_COMPLETE: [&str; 7] = [
    ".tidings.v1.Page",
    ".tidings.v1.Snapshot",
    ".tidings.v1.Update",
    ".tidings.v1.Error",
    ".tidings.v1.ClusterStatus",
    ".tidings.v1.RouterStatus",
    ".tidings.v1.RouterReport",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=tidings");
    let descriptors = protox::compile(FILES, ["."])?;
    let encoded = descriptors.encode_to_vec();

    tonic_prost_build::configure()
        .compile_well_known_types(true)
        .extern_path(".google.protobuf", "::pbjson_types")
        .bytes(".tidings.link")
        .skip_debug([".tidings.v1.Connect", ".tidings.v1.Renew"])
        .compile_fds(descriptors)?;

    pbjson_build::Builder::new()
        .register_descriptors(&encoded)?
        .exclude(ALWAYS_COMPLETE)
        .build(&[".tidings.v1"])?;

    let complete = PathBuf::from(env::var("OUT_DIR")?).join("complete");
    fs::create_dir_all(&complete)?;
    pbjson_build::Builder::new()
        .register_descriptors(&encoded)?
        .out_dir(complete)
        .emit_fields()
        .build(&ALWAYS_COMPLETE)?;
    Ok(())
}
