fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=records.proto");
    prost_build::Config::new()
        .extern_path(".tidings.v1", "::tidings_proto")
        .btree_map(["."])
        .compile_fds(protox::compile(["records.proto"], [".", "../proto"])?)?;
    Ok(())
}
