//! The other SDKs, through their puppets. A puppet times its own calls, without its lines of JSON.

use std::{process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdin, ChildStdout, Command},
};

use super::{Column, Interface, Timed, token, works::Work};
use crate::{install, peer::Tidings};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Sdk {
    Typescript,
    Dotnet,
    Mono,
}

struct Puppet {
    _child: Child,
    input: ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
    is_player: bool,
}

impl Sdk {
    /// Builds it first.
    pub(super) async fn start(self, server: &Tidings) -> Result<Vec<Column>> {
        let player = async |name, command: &mut Command| {
            let mut puppet = Puppet::start(command, true)?;
            let url = format!("ws://{}", server.client_port());
            let args = json!({ "url": url, "token": token(server)?, "timed": true });
            puppet.ask("connect", args).await?;
            anyhow::Ok((name, Box::new(puppet) as Box<dyn Interface>))
        };
        Ok(match self {
            Self::Typescript => {
                let (folder, (address, key)) = (install::typescript()?, server.backend_port());
                let mut backend = Command::new("node");
                backend.arg(folder.join("backend-puppet.js")).arg(format!("http://{address}"));
                let backend = Puppet::start(backend.env("TIDINGS_API_KEY", key), false)?;
                let mut node = Command::new("node");
                let player = player("player: TypeScript", node.arg(folder.join("puppet.js")));
                vec![("TypeScript", Box::new(backend) as Box<dyn Interface>), player.await?]
            }
            Self::Dotnet => {
                let mut dotnet = Command::new("dotnet");
                vec![
                    player("player: C#, .NET", dotnet.arg(install::dotnet()?).arg("puppet"))
                        .await?,
                ]
            }
            Self::Mono => {
                let mut mono = Command::new("mono");
                vec![player("player: C#, Mono", mono.arg(install::mono()?).arg("puppet")).await?]
            }
        })
    }
}

impl Puppet {
    fn start(command: &mut Command, is_player: bool) -> Result<Self> {
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn();
        let mut child = child.context("cannot run a puppet; choose among them with --sdks")?;
        let input = child.stdin.take().expect("it is piped");
        let output = BufReader::new(child.stdout.take().expect("it is piped")).lines();
        Ok(Self { _child: child, input, output, is_player })
    }

    async fn ask(&mut self, call: &str, args: Value) -> Result<Timed> {
        let line = format!("{}\n", json!({ "id": 1, "call": call, "args": args }));
        self.input.write_all(line.as_bytes()).await?;
        let reply = self.output.next_line().await?.context("the puppet ended")?;
        let fields: Value = serde_json::from_str(&reply)?;
        ensure!(fields["error"].is_null(), "{reply}");
        let micros = fields["micros"].as_u64().context("the puppet gave no time")?;
        Ok(Timed { time: Duration::from_micros(micros), reply })
    }
}

#[async_trait(?Send)]
impl Interface for Puppet {
    fn call_for(&self, work: &Work) -> Option<&'static str> {
        if self.is_player { work.frame } else { work.route }
    }

    fn is_player(&self) -> bool {
        self.is_player
    }

    async fn call(&mut self, call: &str, request: Value) -> Result<Timed> {
        match call {
            "subscribe" => {
                let time = self.ask(call, request.clone()).await?.time;
                Ok(Timed { time, ..self.ask("topic", request).await? })
            }
            "increment" => {
                let increment = &request["increments"][0];
                let counting = self.ask("count", increment.clone()).await?;
                let flushing = self.ask("flush", increment.clone()).await?;
                Ok(Timed { time: counting.time + flushing.time, ..flushing })
            }
            "readBoard" => self.ask("ranking", request).await,
            _ => self.ask(call, request).await,
        }
    }
}
