//! Getting the servers' programs, and the SDKs' puppets.

use std::{
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Deserializer, Value};

const CENTRIFUGO_VERSION: &str = "v6.9.1";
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

pub fn bun_package() -> PathBuf {
    workspace().join("bench/bun")
}

pub fn bun() -> Result<PathBuf> {
    let status = Command::new("npm")
        .args(["ci", "--omit=dev", "--no-audit", "--no-fund"])
        .current_dir(bun_package())
        .stdout(std::io::stderr())
        .status()
        .context("cannot run npm; install it, or pass --bun PATH")?;
    ensure!(status.success(), "cannot install Bun");
    Ok(bun_package().join("node_modules/.bin/bun"))
}

pub fn centrifugo(scratch: &Path) -> Result<PathBuf> {
    let module = "github.com/centrifugal/centrifugo/v6";
    with_go(scratch, "centrifugo", "centrifugo", module, CENTRIFUGO_VERSION)
}

pub fn nats(scratch: &Path) -> Result<PathBuf> {
    with_go(scratch, "nats", "nats-server", "github.com/nats-io/nats-server/v2", NATS_VERSION)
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

/// The folder of its puppets.
pub fn typescript() -> Result<PathBuf> {
    let package = workspace().join("sdk/typescript");
    if !package.join("node_modules").exists() {
        build_sdk(&package, "npm ci --no-audit --no-fund")?;
    }
    build_sdk(&package, "npm run --silent build")?;
    Ok(package.join("build/test"))
}

pub fn dotnet() -> Result<PathBuf> {
    let projects = workspace().join("sdk/csharp/Dotnet~");
    build_sdk(&projects, "dotnet build Tests -c Release --disable-build-servers -v quiet")?;
    Ok(projects.join("artifacts/bin/Tidings.Tests/release/Tidings.Tests.dll"))
}

pub fn mono() -> Result<PathBuf> {
    let projects = workspace().join("sdk/csharp/Dotnet~");
    std::fs::create_dir_all(projects.join("artifacts"))?;
    let sources = "-recurse:../Runtime/*.cs Tests/*.cs";
    let build = format!("mcs -optimize -r:System.Net.Http -out:artifacts/Puppet.exe {sources}");
    build_sdk(&projects, &build)?;
    Ok(projects.join("artifacts/Puppet.exe"))
}

fn build_sdk(folder: &Path, command: &str) -> Result<()> {
    let mut words = command.split(' ');
    let program = words.next().unwrap_or_default();
    let status = Command::new(program)
        .args(words)
        .current_dir(folder)
        .stdout(std::io::stderr())
        .status()
        .with_context(|| format!("cannot run {program}; install it, or choose with --sdks"))?;
    ensure!(status.success(), "`{command}` failed");
    Ok(())
}

fn with_go(scratch: &Path, peer: &str, file: &str, module: &str, version: &str) -> Result<PathBuf> {
    let folder = scratch.join(format!("{peer}-{version}"));
    let program = folder.join(file);
    if !program.exists() {
        let status = Command::new("go")
            .args(["install", &format!("{module}@{version}")])
            .env("GOBIN", &folder)
            .status()
            .with_context(|| format!("cannot run go; install it, or pass --{peer} PATH"))?;
        ensure!(status.success(), "cannot install {peer}");
    }
    Ok(program)
}
