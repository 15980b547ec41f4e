//! Getting the servers' programs.

use std::{
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Deserializer, Value};

const NATS_VERSION: &str = "v2.15.3";
const VALKEY_VERSION: &str = "9.1.0";

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the crate lies in its workspace")
}

pub fn tidings() -> Result<PathBuf> {
    let build = Command::new("cargo")
        .args(["build", "--release", "-p", "tidings", "--message-format=json-render-diagnostics"])
        .current_dir(workspace())
        .stderr(Stdio::inherit())
        .output()
        .context("cannot run cargo; pass --tidings PATH")?;
    ensure!(build.status.success(), "cannot build tidings");
    let messages = Deserializer::from_slice(&build.stdout).into_iter::<Value>();
    let mut programs = messages.filter_map(|line| Some(line.ok()?["executable"].as_str()?.into()));
    programs.next().context("cargo named no executable")
}

pub fn nats(scratch: &Path) -> Result<PathBuf> {
    let folder = scratch.join(format!("nats-{NATS_VERSION}"));
    let program = folder.join("nats-server");
    if !program.exists() {
        let status = Command::new("go")
            .args(["install", &format!("github.com/nats-io/nats-server/v2@{NATS_VERSION}")])
            .env("GOBIN", &folder)
            .status()
            .context("cannot run go; install it, or pass --nats PATH")?;
        ensure!(status.success(), "cannot install NATS");
    }
    Ok(program)
}

pub fn valkey(scratch: &Path) -> Result<PathBuf> {
    let folder = scratch.join(format!("valkey-{VALKEY_VERSION}"));
    let program = folder.join("bin/valkey-server");
    if !program.exists() {
        let status = Command::new("micromamba")
            .args(["create", "--yes", "--quiet", "--channel", "conda-forge", "--prefix"])
            .arg(&folder)
            .arg(format!("valkey-server={VALKEY_VERSION}"))
            .stdout(std::io::stderr())
            .status()
            .context("cannot run micromamba; install it, or pass --valkey PATH")?;
        ensure!(status.success(), "cannot install Valkey");
    }
    Ok(program)
}
