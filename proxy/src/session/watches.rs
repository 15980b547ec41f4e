//! The topics that grant a player access, kept in front of the player as they change.

use std::{future::poll_fn, sync::Arc, task::Poll};

use tidings_proto::Error;

use crate::{
    Player, Proxy,
    outbox::Outbox,
    topic::{Reader, Slot, Topic},
};

#[derive(Default)]
pub(super) struct Watches(Box<[Watch]>);

pub(super) struct Watch {
    pub topic: Arc<Topic>,
    slot: Slot,
    /// The `seq` that the player last observed.
    seen: Option<u64>,
}

impl Watches {
    /// Returns once the player has observed every topic that it watches.
    pub async fn load(
        proxy: &Proxy,
        outbox: &Arc<Outbox>,
        player: &mut dyn Player,
    ) -> Result<Self, Error> {
        let mut watches = Self::default();
        watches.match_player(proxy, outbox, player)?;
        poll_fn(|cx| {
            outbox.wake_on_change(cx.waker())?;
            outbox.take_alert();
            watches.review(proxy, outbox, player)?;
            if watches.is_loaded() { Poll::Ready(Ok::<_, Error>(())) } else { Poll::Pending }
        })
        .await?;
        Ok(watches)
    }

    /// Shows the player what has changed, and says whether its rights did.
    pub fn review(
        &mut self,
        proxy: &Proxy,
        outbox: &Arc<Outbox>,
        player: &mut dyn Player,
    ) -> Result<bool, Error> {
        let mut has_changed = false;
        while self.show_news(player)? {
            has_changed = true;
            self.match_player(proxy, outbox, player)?;
        }
        Ok(has_changed)
    }

    fn is_loaded(&self) -> bool {
        self.0.iter().all(|watch| watch.seen.is_some())
    }

    fn show_news(&mut self, player: &mut dyn Player) -> Result<bool, Error> {
        let mut has_changed = false;
        for Watch { topic, seen, .. } in &mut self.0 {
            let news = topic.lock().news_since(seen)?;
            if let Some(cells) = news {
                has_changed |= player.observe(&topic.name, cells)?;
            }
        }
        Ok(has_changed)
    }

    fn match_player(
        &mut self,
        proxy: &Proxy,
        outbox: &Arc<Outbox>,
        player: &dyn Player,
    ) -> Result<(), Error> {
        let wanted = player.watched();
        let mut watches = std::mem::take(&mut self.0).into_vec();
        watches.retain(|watch| wanted.iter().any(|name| **name == *watch.topic.name));
        for name in wanted {
            if watches.iter().all(|watch| *watch.topic.name != *name) {
                watches.reserve_exact(1);
                watches.push(Watch::begin(proxy, outbox, &name, Reader::Rights, true)?);
            }
        }
        self.0 = watches.into();
        Ok(())
    }
}

impl Watch {
    pub fn begin(
        proxy: &Proxy,
        outbox: &Arc<Outbox>,
        name: &str,
        reader: Reader,
        is_modest: bool,
    ) -> Result<Self, Error> {
        let window = proxy.rules.window(name);
        let (topic, slot) =
            proxy.topics.join(name, window, reader, is_modest, |state| state.watch(outbox))?;
        Ok(Self { topic, slot, seen: None })
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.topic.lock().unwatch(self.slot);
    }
}
