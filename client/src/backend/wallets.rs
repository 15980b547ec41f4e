//! Wallet calls.

use tidings_proto::{
    Error, Wallet, WalletHistory, WalletHistoryRequest, WalletOp, WalletOps, WalletRequest,
    WalletResult, wallets_client::WalletsClient,
};
use tonic::transport::Channel;

use super::{Backend, REPLY_BYTES};

impl Backend {
    /// One result for each operation. After a retryable error, send the same ones again: those
    /// that had taken effect get their first answer.
    pub async fn apply_to_wallets(&self, ops: Vec<WalletOp>) -> Result<Vec<WalletResult>, Error> {
        Ok(self.call(self.wallets().apply(self.request(WalletOps { ops }))).await?.results)
    }

    /// A player who has never had an operation has an empty wallet.
    pub async fn wallet(&self, player: &str) -> Result<Wallet, Error> {
        self.call(self.wallets().get(self.request(WalletRequest { player: player.into() }))).await
    }

    /// Reads one page of the operations that a wallet has applied.
    pub async fn wallet_history(
        &self,
        request: WalletHistoryRequest,
    ) -> Result<WalletHistory, Error> {
        self.call(self.wallets().history(self.request(request))).await
    }

    fn wallets(&self) -> WalletsClient<Channel> {
        WalletsClient::new(self.channel.clone()).max_decoding_message_size(REPLY_BYTES)
    }
}
