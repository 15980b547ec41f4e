use std::{
    collections::BTreeSet,
    env,
    error::Error,
    fs, io,
    path::{Path, PathBuf},
};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=tidings");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let mut compiler = protox::Compiler::new(["."])?;
    compiler.include_imports(true).include_source_info(true).open_files(public_files()?)?;
    let always_complete = messages_with(&compiler, "tidings.v1.shows_defaults");
    let secret = messages_with(&compiler, "tidings.v1.holds_secrets");
    let names = Vec::from_iter(secret.iter().filter_map(|name| name.rsplit('.').next()));
    fs::write(out.join("secret.rs"), format!("hide_fields!({});", names.join(", ")))?;
    // Only this encoding keeps the methods' options.
    fs::write(out.join("descriptors.bin"), compiler.encode_file_descriptor_set())?;
    let descriptors = compiler.open_file("tidings/link/v1/link.proto")?.file_descriptor_set();
    let encoded = descriptors.encode_to_vec();

    let mut messages = prost_build::Config::new();
    messages.enable_type_names();

    tonic_prost_build::configure()
        .compile_well_known_types(true)
        .extern_path(".google.protobuf", "::pbjson_types")
        .extern_path(".tidings.link.v1.Posts", "crate::link::Posts")
        .bytes(".tidings.link")
        .btree_map(".")
        .skip_debug(&secret)
        .compile_fds_with_config(descriptors, messages)?;

    pbjson_build::Builder::new()
        .register_descriptors(&encoded)?
        .btree_map(["."])
        .exclude(always_complete.iter().map(String::as_str).chain([".tidings.v1.Json"]))
        .build(&[".tidings.v1"])?;

    let complete = out.join("complete");
    fs::create_dir_all(&complete)?;
    pbjson_build::Builder::new()
        .register_descriptors(&encoded)?
        .out_dir(&complete)
        .emit_fields()
        .btree_map(["."])
        .build(&always_complete)?;
    replace_readers(&out)?;
    replace_readers(&complete)
}

fn public_files() -> io::Result<BTreeSet<PathBuf>> {
    let paths = fs::read_dir("tidings/v1")?.map(|entry| Ok(entry?.path()));
    let mut paths = paths.collect::<io::Result<BTreeSet<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|ending| ending == "proto"));
    Ok(paths)
}

/// Each name is in the form `.package.Message`.
fn messages_with(compiler: &protox::Compiler, option: &str) -> Vec<String> {
    let pool = compiler.descriptor_pool();
    let option = pool.get_extension_by_name(option).expect("options.proto declares it");
    let marked = pool.all_messages().filter(|message| message.options().has_extension(&option));
    marked.map(|message| format!(".{}", message.full_name())).collect()
}

fn replace_readers(folder: &Path) -> Result<(), Box<dyn Error>> {
    let path = folder.join("tidings.v1.serde.rs");
    let code = tidings_build::read_any_whole_number(&fs::read_to_string(&path)?, "crate");
    Ok(fs::write(path, code)?)
}
