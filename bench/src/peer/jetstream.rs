//! JetStream with every message fsynced before its ack, as one plain stream.

use std::{io::Write, path::Path};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

use super::{Peer, nats::Nats};
use crate::{host::Host, load::Post};

pub struct JetStream(Nats);

pub struct StreamWriter {
    socket: BufReader<TcpStream>,
    inbox: String,
    line: String,
}

impl JetStream {
    pub async fn start(host: &Host, program: &Path) -> Result<Self> {
        let settings = "jetstream { store_dir: \"data\", sync_interval: always }";
        let server = Self(Nats::start(host, program, settings).await?);
        let stream = json!({ "name": "bench", "subjects": ["bench.>"], "storage": "file" });
        server.ask("$JS.API.STREAM.CREATE.bench", &stream.to_string()).await?;
        Ok(server)
    }

    pub fn pid(&self) -> u32 {
        self.0.pid()
    }

    pub async fn writer(&self) -> Result<StreamWriter> {
        let (mut socket, inbox) = (self.0.connect().await?, format!("r{}", fastrand::u32(..)));
        socket.write_all(format!("SUB {inbox} 1\r\n").as_bytes()).await?;
        Ok(StreamWriter { socket, inbox, line: String::new() })
    }

    pub async fn messages(&self) -> Result<u64> {
        let info = self.ask("$JS.API.STREAM.INFO.bench", "").await?;
        info["state"]["messages"].as_u64().context("the stream has no count")
    }

    async fn ask(&self, subject: &str, body: &str) -> Result<Value> {
        let mut writer = self.writer().await?;
        let request = format!("PUB {subject} {} {}\r\n{body}\r\n", writer.inbox, body.len());
        writer.socket.write_all(request.as_bytes()).await?;
        Ok(serde_json::from_str(writer.reply().await?)?)
    }
}

impl StreamWriter {
    pub async fn write(&mut self, posts: &[Post]) -> Result<()> {
        let mut bytes = Vec::new();
        for Post { topic, key, payload } in posts {
            let (inbox, size) = (&self.inbox, payload.len());
            write!(bytes, "PUB bench.{topic}.{key} {inbox} {size}\r\n{payload}\r\n")?;
        }
        self.socket.write_all(&bytes).await?;
        for _ in posts {
            self.reply().await?;
        }
        Ok(())
    }

    async fn reply(&mut self) -> Result<&str> {
        loop {
            match self.read_line().await?.split_ascii_whitespace().next() {
                Some("MSG") => break,
                Some("PING") => self.socket.write_all(b"PONG\r\n").await?,
                Some("INFO") => {}
                _ => bail!("JetStream said {:?}", self.line),
            }
        }
        let body = self.read_line().await?;
        ensure!(!body.contains("\"error\""), "JetStream said {body}");
        Ok(body)
    }

    async fn read_line(&mut self) -> Result<&str> {
        self.line.clear();
        self.socket.read_line(&mut self.line).await?;
        Ok(&self.line)
    }
}
