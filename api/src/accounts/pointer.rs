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
            Action::ClaimPointer(player) if self.player.is_empty() => self.player = player,
            Action::SetPointer(Claim { player, stamp, .. }) if player == self.player => {
                self.stamp = self.stamp.max(stamp);
            }
            Action::SetPointer(Claim { player, device, stamp }) => {
                let Self { player, stamp } = std::mem::replace(self, Self { player, stamp });
                if !player.is_empty() {
                    cx.order(
                        &player,
                        Action::RemoveDevice(Claim { device, stamp, player: "".into() }),
                    );
                }
            }
            Action::ReleasePointer(claim)
                if claim.player == self.player && claim.stamp > self.stamp =>
            {
                *self = Self::default();
            }
            Action::ClaimPointer(_) | Action::ReleasePointer(_) | Action::ReadPointer(_) => {}
            _ => return Err(misdirected()),
        }
        Ok(Reply { text: self.player.clone(), ..Reply::default() })
    }
}

pub(super) fn name_of(hash: &[u8]) -> String {
    URL_SAFE_NO_PAD.encode(hash)
}
