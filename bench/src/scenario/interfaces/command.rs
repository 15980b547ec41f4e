//! The `tidings` command, from the start of its process, with its output in a pipe.

use std::{fs, path::PathBuf, process::Stdio, time::Instant};

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use serde_json::Value;
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

use super::{Interface, Timed, Times, token, works::Work};
use crate::{
    bench::Bench,
    load::{Load, Plan},
    peer::{Kind, Tidings},
};

pub struct CommandLine {
    program: PathBuf,
    folder: TempDir,
    settings: [(&'static str, String); 3],
    token: String,
}

impl CommandLine {
    pub fn new(bench: &Bench, server: &Tidings) -> Result<Self> {
        let (api, key) = server.backend_port();
        Ok(Self {
            program: bench.program(Kind::Tidings)?.into(),
            folder: bench.host.folder()?,
            settings: [
                ("TIDINGS_API_KEY", key.into()),
                ("TIDINGS_API_LISTEN", api.to_string()),
                ("TIDINGS_LISTEN", server.client_port().to_string()),
            ],
            token: token(server)?,
        })
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.args(args).env_clear().envs(self.settings.clone());
        command.current_dir(self.folder.path()).kill_on_drop(true);
        command
    }

    async fn run(&self, args: &[&str]) -> Result<Timed> {
        let began = Instant::now();
        let output = self.command(args).output().await?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(Timed { time: began.elapsed(), reply: String::from_utf8(output.stdout)? })
    }

    /// Until it has printed the snapshot, whose first line gives the number of cells.
    async fn watch(&self, topic: &str) -> Result<Timed> {
        let began = Instant::now();
        let mut command = self.command(&["watch", topic]);
        let mut child = command.env("TIDINGS_TOKEN", &self.token).stdout(Stdio::piped()).spawn()?;
        let mut output = BufReader::new(child.stdout.take().expect("it is piped"));
        let mut reply = String::new();
        output.read_line(&mut reply).await?;
        let cells = reply.split_once('(').and_then(|(_, rest)| rest.split(' ').next());
        for _ in 0..cells.context("it printed no snapshot")?.parse::<usize>()? {
            output.read_line(&mut reply).await?;
        }
        let time = began.elapsed();
        child.kill().await?;
        Ok(Timed { time, reply })
    }
}

#[async_trait(?Send)]
impl Interface for CommandLine {
    fn call_for(&self, work: &Work) -> Option<&'static str> {
        work.command
    }

    async fn call(&mut self, command: &str, request: Value) -> Result<Timed> {
        let text = |name: &str| request[name].as_str().unwrap_or_default();
        match command {
            "post" => {
                let events = request["events"].as_array().into_iter().flatten();
                let lines = String::from_iter(events.map(|event| format!("{event}\n")));
                fs::write(self.folder.path().join("events.jsonl"), lines)?;
                self.run(&["post", "events.jsonl"]).await
            }
            "get" => self.run(&["get", text("topic")]).await,
            "watch" => self.watch(text("topic")).await,
            "changes" => self.run(&["changes", "--limit", &request["limit"].to_string()]).await,
            "wallet history" => self.run(&["wallet", "history", text("player")]).await,
            _ => bail!("no arguments are known for {command}"),
        }
    }
}

/// Of a running server that holds so many cells, four to a topic.
pub async fn back_up_and_restore(bench: &Bench, sizes: [usize; 3]) -> Result<[Times; 2]> {
    let mut times = <[Times; 2]>::default();
    for (size, cells) in sizes.into_iter().enumerate() {
        let server = bench.tidings().await?;
        Load::new(&Plan::of(cells.div_ceil(4), Vec::new()))?.store(&server, cells).await?;
        for _ in 0..bench.runs {
            let line = CommandLine::new(bench, &server)?;
            for (command, times) in ["backup", "restore"].into_iter().zip(&mut times) {
                let Timed { time, reply } = line.run(&[command, "file", "--json"]).await?;
                let summary: Value = serde_json::from_str(&reply)?;
                ensure!(summary["cells"] == cells, "{command} of {cells} cells gave {summary}");
                times[size].push(time.as_secs_f64() * 1e3);
            }
        }
    }
    Ok(times)
}
