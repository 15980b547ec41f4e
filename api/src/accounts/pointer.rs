//! From the hash of a device's secret, or of a recovery code, to its player.
//!
//! A pointer only finds the account. The account's own record says whether the credential holds.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use tidings_proto::Error;

use crate::records::{
    Context, Record,
    messages::{Claim, Pointer, Reply, order::Action},
    misdirected,
};

impl Record for Pointer {
    fn apply(&mut self, action: Action, cx: &mut Context) -> Result<Reply, Error> {
        match action {
            Action::ClaimPointer(Claim { player, device }) if self.player.is_empty() => {
                cx.order_once(&player, Action::AddDevice(device));
                self.player = player;
            }
            Action::SetPointer(Claim { player, device }) => {
                let old = std::mem::replace(&mut self.player, player);
                if !old.is_empty() && old != self.player {
                    cx.order_once(&old, Action::RemoveDevice(device));
                }
            }
            Action::ReleasePointer(player) if player == self.player => self.player.clear(),
            Action::ClaimPointer(_) | Action::ReleasePointer(_) | Action::ReadPointer(_) => {}
            _ => return Err(misdirected()),
        }
        Ok(Reply { text: self.player.clone(), ..Reply::default() })
    }
}

pub(super) fn name_of(hash: &[u8]) -> String {
    URL_SAFE_NO_PAD.encode(hash)
}
