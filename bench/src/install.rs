//! Getting the servers' programs.

use std::{
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Deserializer, Value};

const NATS_VERSION: &str = "v2.15.3";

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
