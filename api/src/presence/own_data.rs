//! Keeps a player's own topic small, since each of their friends holds a copy of it.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use tidings_proto::{
    Cell, Error, Scope,
    link::{Post, Query},
};

use crate::Api;

/// Small, since each of a player's connections may pass the limit by this much.
const UNWEIGHED_BYTES: usize = 2048;

/// What one connection may still write before the topic must be weighed again.
#[derive(Default)]
pub(crate) struct Allowance(AtomicUsize);

impl Allowance {
    pub async fn spend(&self, api: &Api, post: &Post) -> Result<(), Error> {
        let kib = post.cells.iter().map(Cell::weight).sum::<usize>().div_ceil(1024);
        api.social.own_posts.take_many(post.topic.clone(), kib as u64, api.stamper.now())?;
        let bytes = post.cells.iter().filter(|cell| !cell.delete).map(Cell::weight).sum();
        if self.0.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes)).is_ok() {
            return Ok(());
        }
        let limit = api.features.social.presence_bytes;
        let query = Query { topic: post.topic.clone(), max_bytes: 2 * limit, ..Query::default() };
        let stored = api.routers.read(query).await?;
        let mut weights = BTreeMap::new();
        for cell in stored.cells.iter().chain(&post.cells) {
            match (cell.delete, cell.scope()) {
                (false, _) => _ = weights.insert((&cell.key, &cell.field), cell.weight()),
                (true, Scope::Field) => _ = weights.remove(&(&cell.key, &cell.field)),
                // A key's deletion frees its room for the posts after this one.
                (true, _) => {}
            }
        }
        let left = (limit as usize).checked_sub(weights.values().sum());
        let full = || Error::limit(format!("a player's own topic may weigh {limit} bytes"));
        let left = left.filter(|_| stored.next.is_none()).ok_or_else(full)?;
        self.0.store(left.min(UNWEIGHED_BYTES), Relaxed);
        Ok(())
    }
}
