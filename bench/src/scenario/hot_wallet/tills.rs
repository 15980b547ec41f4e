//! The ways to debit the wallet.

use anyhow::{Context, Result, ensure};
use prost::Message;
use tidings_client::Backend;
use tidings_proto::{WalletOps, WalletResults};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};
use tonic::codegen::http::{
    HeaderValue, Request, Uri,
    header::{AUTHORIZATION, CONTENT_TYPE, TE},
};

use crate::{
    peer::{Pipeline, Tidings, Valkey},
    scenario::{
        overload::http2::{Calls, GRPC_PREFIX_BYTES, grpc_message},
        wallet::{self, CURRENCY, OPENING_CENTS, PLAYER, PRICE, PRICE_CENTS},
    },
};

/// Keeps each id's first answer for as long as Tidings does. Unlike Tidings it keeps no history,
/// compares no content and counts in whole cents, all of which is in Valkey's favour.
const SCRIPT: &str = "
    local answer = server.call('GET', KEYS[2])
    if answer then return answer end
    local balance = server.call('HGET', KEYS[1], ARGV[1]) or '0'
    if tonumber(balance) < tonumber(ARGV[2]) then
        answer = 'INSUFFICIENT_FUNDS ' .. balance
    else
        answer = 'APPLIED ' .. server.call('HINCRBY', KEYS[1], ARGV[1], '-' .. ARGV[2])
    end
    server.call('SET', KEYS[2], answer, 'EX', '691200')
    return answer";

pub trait Till {
    /// One debit for each id, sent together. Fails unless all were applied.
    async fn debit(&mut self, ids: &[String]) -> Result<()>;
}

pub struct SdkTill(pub Backend);

/// gRPC straight on HTTP/2. A call of the SDK costs the generator twice as much.
#[derive(Clone)]
pub struct GrpcTill {
    calls: Calls,
    uri: Uri,
    authorization: HeaderValue,
}

/// One HTTP/1.1 connection. A general client would make the generator the limit.
pub struct HttpTill {
    socket: BufReader<TcpStream>,
    head: String,
}

pub struct ScriptTill {
    pipeline: Pipeline,
    digest: String,
    price: String,
}

impl Till for SdkTill {
    async fn debit(&mut self, ids: &[String]) -> Result<()> {
        wallet::debit(&self.0, ids).await
    }
}

impl GrpcTill {
    pub fn new(server: &Tidings, calls: Calls) -> Result<Self> {
        let (address, key) = server.backend_port();
        let uri = format!("http://{address}/tidings.v1.Wallets/Apply").parse()?;
        let mut authorization = HeaderValue::try_from(format!("Bearer {key}"))?;
        // As in the SDK, which keeps it out of the table of headers.
        authorization.set_sensitive(true);
        Ok(Self { calls, uri, authorization })
    }
}

impl Till for GrpcTill {
    async fn debit(&mut self, ids: &[String]) -> Result<()> {
        let head = Request::post(self.uri.clone())
            .header(CONTENT_TYPE, HeaderValue::from_static("application/grpc"))
            .header(TE, HeaderValue::from_static("trailers"))
            .header(AUTHORIZATION, self.authorization.clone());
        let message = grpc_message(&WalletOps { ops: wallet::ops(ids, PRICE) });
        let (mut reply, _) = self.calls.call(head, message).await?;
        let mut body = Vec::new();
        while let Some(piece) = reply.data().await.transpose()? {
            reply.flow_control().release_capacity(piece.len())?;
            body.extend_from_slice(&piece);
        }
        let trailers = reply.trailers().await?.context("the reply has no status")?;
        ensure!(trailers.get("grpc-status").is_some_and(|code| code == "0"), "{trailers:?}");
        let message = body.get(GRPC_PREFIX_BYTES..).context("the reply is empty")?;
        wallet::check_applied(&WalletResults::decode(message)?.results, ids.len())
    }
}

impl HttpTill {
    pub async fn open(server: &Tidings) -> Result<Self> {
        let (address, key) = server.backend_port();
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let head = format!(
            "POST /v1/wallets/ops HTTP/1.1\r\nhost: {address}\r\nauthorization: Bearer {key}\r\n"
        );
        Ok(Self { socket: BufReader::new(socket), head })
    }

    async fn post(&mut self, body: &str) -> Result<String> {
        let request = format!("{}content-length: {}\r\n\r\n{body}", self.head, body.len());
        self.socket.write_all(request.as_bytes()).await?;
        let (mut line, mut length) = (String::new(), None);
        while line != "\r\n" {
            line.clear();
            ensure!(self.socket.read_line(&mut line).await? > 0, "tidings hung up");
            if let Some(number) = line.strip_prefix("content-length: ") {
                length = Some(number.trim_end().parse()?);
            }
        }
        let mut reply = vec![0; length.context("the reply has no length")?];
        self.socket.read_exact(&mut reply).await?;
        Ok(String::from_utf8(reply)?)
    }
}

impl Till for HttpTill {
    async fn debit(&mut self, ids: &[String]) -> Result<()> {
        let change = format!(r#"{{"currency":"{CURRENCY}","amount":"{PRICE}"}}"#);
        let op = |id| format!(r#"{{"id":"{id}","player":"{PLAYER}","changes":[{change}]}}"#);
        let ops = Vec::from_iter(ids.iter().map(op)).join(",");
        let reply = self.post(&format!(r#"{{"ops":[{ops}]}}"#)).await?;
        ensure!(reply.matches("APPLIED").count() == ids.len(), "tidings replied {reply}");
        Ok(())
    }
}

impl ScriptTill {
    pub async fn open(server: &Valkey) -> Result<Self> {
        let mut pipeline = server.connect().await?;
        let digest = pipeline.call(&["SCRIPT", "LOAD", SCRIPT]).await?.into();
        Ok(Self { pipeline, digest, price: PRICE_CENTS.to_string() })
    }

    pub async fn fill(&mut self) -> Result<()> {
        self.pipeline.call(&["HSET", PLAYER, CURRENCY, &OPENING_CENTS.to_string()]).await.map(drop)
    }

    pub async fn cents(&mut self) -> Result<i64> {
        Ok(self.pipeline.call(&["HGET", PLAYER, CURRENCY]).await?.parse()?)
    }
}

impl Till for ScriptTill {
    async fn debit(&mut self, ids: &[String]) -> Result<()> {
        for id in ids {
            self.pipeline.queue(&[
                "EVALSHA",
                &self.digest,
                "2",
                PLAYER,
                id,
                CURRENCY,
                &self.price,
            ])?;
        }
        for _ in ids {
            let reply = self.pipeline.reply().await?;
            ensure!(reply.starts_with("APPLIED"), "valkey replied {reply}");
        }
        Ok(())
    }
}
