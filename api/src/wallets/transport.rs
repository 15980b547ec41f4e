//! Wallets on the backend port, over HTTP and gRPC.

use std::sync::Arc;

use axum::{
    Json, Router,
    body::Body,
    extract::{
        Path, Query, State,
        rejection::{PathRejection, QueryRejection},
    },
    routing::{get, post},
};
use tidings_proto::{
    Error, Wallet, WalletHistory, WalletHistoryRequest, WalletOps, WalletRequest, WalletResults,
    json,
    wallets_server::{Wallets, WalletsServer},
};
use tonic::{Request, Response, Status};

use crate::{
    Api,
    http::{Failure, parameter, read_body},
};

type Player = Result<Path<String>, PathRejection>;

pub(crate) fn routes(api: &Arc<Api>) -> Router {
    let service =
        WalletsServer::from_arc(api.clone()).max_decoding_message_size(api.limits.post_bytes);
    let player_named_ops = async |api| wallet(api, Ok(Path("ops".into()))).await;
    Router::new()
        .route("/v1/wallets/ops", post(apply).get(player_named_ops))
        .route("/v1/wallets/{player}", get(wallet))
        .route("/v1/wallets/{player}/history", get(history))
        .route_service("/tidings.v1.Wallets/{method}", service)
        .with_state(api.clone())
}

async fn apply(State(api): State<Arc<Api>>, body: Body) -> Result<Json<WalletResults>, Failure> {
    let request: WalletOps = json::parse(&read_body(body, api.limits.post_bytes).await?)?;
    Ok(Json(api.apply_to_wallets(request.ops).await?))
}

async fn wallet(State(api): State<Arc<Api>>, player: Player) -> Result<Json<Wallet>, Failure> {
    let Path(player) = player.map_err(|error| Error::invalid(error.body_text()))?;
    Ok(Json(api.wallet(&player).await?))
}

async fn history(
    State(api): State<Arc<Api>>,
    player: Player,
    parameters: Result<Query<Vec<(String, String)>>, QueryRejection>,
) -> Result<Json<WalletHistory>, Failure> {
    let Path(player) = player.map_err(|error| Error::invalid(error.body_text()))?;
    let Query(parameters) = parameters.map_err(|error| Error::invalid(error.body_text()))?;
    let mut request = WalletHistoryRequest { player, ..WalletHistoryRequest::default() };
    for (name, value) in parameters {
        match name.as_str() {
            "limit" => request.limit = parameter(&name, &value, "a whole number")?,
            "descending" => request.descending = parameter(&name, &value, "true or false")?,
            "cursor" => request.cursor = value,
            "startAfter" | "start_after" => {
                request.start_after = parameter(&name, &value, "a whole number")?;
            }
            _ => {
                let known = "limit, cursor, descending or startAfter";
                let fault = format!("unknown parameter {name:?}; expected {known}");
                return Err(Error::invalid(fault).into());
            }
        }
    }
    Ok(Json(api.wallet_history(request).await?))
}

#[tonic::async_trait]
impl Wallets for Api {
    async fn apply(&self, request: Request<WalletOps>) -> Result<Response<WalletResults>, Status> {
        Ok(Response::new(self.apply_to_wallets(request.into_inner().ops).await?))
    }

    async fn get(&self, request: Request<WalletRequest>) -> Result<Response<Wallet>, Status> {
        Ok(Response::new(self.wallet(&request.into_inner().player).await?))
    }

    async fn history(
        &self,
        request: Request<WalletHistoryRequest>,
    ) -> Result<Response<WalletHistory>, Status> {
        Ok(Response::new(self.wallet_history(request.into_inner()).await?))
    }
}
