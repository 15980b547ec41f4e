//! Valkey with every write fsynced before its reply, and as much of its protocol as that needs.

use std::{io::Write, net::SocketAddr, path::Path, process::Command};

use anyhow::{Result, bail, ensure};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

use crate::{
    host::{Host, free_addresses, is_listening},
    process::Process,
};

pub struct Valkey {
    process: Process,
    address: SocketAddr,
}

pub struct Pipeline {
    socket: BufReader<TcpStream>,
    unsent: Vec<u8>,
    line: String,
}

impl Valkey {
    pub async fn start(host: &Host, program: &Path) -> Result<Self> {
        Self::launch(host, program, "yes").await
    }

    pub async fn start_in_memory(host: &Host, program: &Path) -> Result<Self> {
        Self::launch(host, program, "no").await
    }

    async fn launch(host: &Host, program: &Path, appendonly: &str) -> Result<Self> {
        let ([address, _], folder) = (free_addresses()?, host.folder()?);
        let mut command = Command::new(program);
        command
            .args(["--bind", "127.0.0.1", "--port", &address.port().to_string()])
            // The size at which Tidings empties its own log.
            .args(["--auto-aof-rewrite-min-size", "128mb"])
            .args(["--appendonly", appendonly, "--appendfsync", "always", "--save", "", "--dir"])
            .arg(folder.path());
        let is_ready = || is_listening(address);
        Ok(Self { process: Process::start(host, &mut command, folder, is_ready).await?, address })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    pub async fn connect(&self) -> Result<Pipeline> {
        let socket = TcpStream::connect(self.address).await?;
        socket.set_nodelay(true)?;
        Ok(Pipeline { socket: BufReader::new(socket), unsent: Vec::new(), line: String::new() })
    }
}

impl Pipeline {
    pub async fn call(&mut self, command: &[&str]) -> Result<&str> {
        self.queue(command)?;
        self.reply().await
    }

    pub fn queue(&mut self, command: &[&str]) -> Result<()> {
        write!(self.unsent, "*{}\r\n", command.len())?;
        for word in command {
            write!(self.unsent, "${}\r\n{word}\r\n", word.len())?;
        }
        Ok(())
    }

    /// Sends what is queued in one write, and reads the next reply: a number or one line of text.
    pub async fn reply(&mut self) -> Result<&str> {
        self.socket.write_all(&self.unsent).await?;
        self.unsent.clear();
        self.read_line().await?;
        let skip = match self.line.as_bytes() {
            [b'+' | b':', ..] => 1,
            [b'$', b'0'..=b'9', ..] => self.read_line().await.map(|()| 0)?,
            _ => bail!("valkey replied {:?}", self.line),
        };
        Ok(self.line[skip..].trim_end())
    }

    async fn read_line(&mut self) -> Result<()> {
        self.line.clear();
        ensure!(self.socket.read_line(&mut self.line).await? > 0, "valkey hung up");
        Ok(())
    }
}
