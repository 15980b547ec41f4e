mod openapi;

use std::{env, fs, path::Path};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=records.proto");
    println!("cargo::rerun-if-changed={}/tidings", openapi::PROTO_FOLDER);
    prost_build::Config::new()
        .extern_path(".tidings.v1", "::tidings_proto")
        .btree_map(["."])
        .compile_fds(protox::compile(["records.proto"], [".", openapi::PROTO_FOLDER])?)?;
    let document = Path::new(&env::var("OUT_DIR")?).join("openapi.json");
    Ok(fs::write(document, openapi::document()?.to_string())?)
}
