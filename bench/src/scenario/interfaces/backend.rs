//! The backend port, by HTTP and by gRPC.

use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use serde_json::Value;
use tidings_client::Backend;
use tidings_proto::{
    ExportRequest, GrantsRequest, Increments, PostRequest, ReadManyRequest, Scores, WalletOps,
};
use url::Url;

use super::{
    Interface, Timed, typed,
    works::{self, Work},
};
use crate::peer::Tidings;

pub struct Http {
    client: reqwest::Client,
    base: Url,
    key: String,
}

impl Http {
    pub fn new(server: &Tidings) -> Result<Self> {
        let (address, key) = server.backend_port();
        let client = reqwest::Client::builder().no_proxy().build()?;
        Ok(Self { client, base: format!("http://{address}").parse()?, key: key.into() })
    }
}

#[async_trait(?Send)]
impl Interface for Http {
    fn call_for(&self, work: &Work) -> Option<&'static str> {
        work.route
    }

    async fn call(&mut self, route: &str, request: Value) -> Result<Timed> {
        let Value::Object(mut fields) = request else { bail!("a request is an object") };
        let (verb, pattern) = route.split_once(' ').context("a route has a verb")?;
        let segment = |part: &str| {
            let name = part.strip_prefix('{').map(|name| name.trim_matches(['*', '}']));
            match name.and_then(|name| fields.remove(name)) {
                Some(Value::String(text)) => text,
                _ => part.to_owned(),
            }
        };
        let mut url = self.base.join(&Vec::from_iter(pattern.split('/').map(segment)).join("/"))?;

        let began = Instant::now();
        let request = if verb == "GET" {
            let numbers = fields.iter().map(|(name, number)| (name, number.to_string()));
            url.query_pairs_mut().extend_pairs(numbers);
            self.client.get(url)
        } else {
            self.client.post(url).json(&fields)
        };
        let response = request.bearer_auth(&self.key).send().await?;
        let status = response.status();
        let reply: Value = response.json().await?;
        ensure!(status.is_success(), "{reply}");
        Ok(Timed { time: began.elapsed(), reply: reply.to_string() })
    }
}

#[async_trait(?Send)]
impl Interface for Backend {
    fn call_for(&self, work: &Work) -> Option<&'static str> {
        work.route
    }

    async fn call(&mut self, route: &str, json: Value) -> Result<Timed> {
        let port = &*self;
        match route {
            works::POST => typed(json, |it: PostRequest| port.post(it.events)).await,
            works::READ => typed(json, |it| port.read(it)).await,
            works::READ_MANY => typed(json, |it: ReadManyRequest| port.read_many(it.reads)).await,
            works::CHANGES => typed(json, |it| port.changes(it)).await,
            works::TRANSACT => typed(json, |it| port.transact(it)).await,
            works::WALLETS => typed(json, |it: WalletOps| port.apply_to_wallets(it.ops)).await,
            works::HISTORY => typed(json, |it| port.wallet_history(it)).await,
            works::COUNT => typed(json, |it: Increments| port.increment(it.increments)).await,
            works::SCORE => {
                let submit =
                    |it: Scores| async move { port.submit_scores(&it.board, "", it.scores).await };
                typed(json, submit).await
            }
            works::RANKING => typed(json, |it| port.ranking(it)).await,
            works::GRANT => typed(json, |it: GrantsRequest| port.grant(it.grants)).await,
            works::NOTIFY => typed(json, |it| port.notify(it)).await,
            works::FRIENDSHIPS => typed(json, |it| port.import_friendships(it)).await,
            works::EXPORT => {
                typed(json, |it: ExportRequest| async move { port.export(&it.player).await }).await
            }
            works::LOGIN => typed(json, |it| port.login(it)).await,
            works::ACCOUNT => typed(json, |it| port.account(it)).await,
            works::FRIEND => typed(json, |it| port.friend(it)).await,
            works::TEAM => typed(json, |it| port.team(it)).await,
            works::CHAT => typed(json, |it| port.chat(it)).await,
            _ => bail!("no method is known for {route}"),
        }
    }
}
