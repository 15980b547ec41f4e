//! Memory that many peers share. When it runs out, the heaviest holder loses it.
//!
//! A charge always succeeds, because its bytes exist already or are about to. If it takes the pool
//! past its limit, holders are evicted there and then. Each holder's owner must wait for that, and
//! drop all that it holds.

use std::{
    cmp::Reverse,
    sync::{
        Arc, Weak,
        atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use slab::Slab;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::Budget;

/// Holders whose weights are within one step count as equal, and the oldest of them goes first.
const STEP_BYTES: usize = 16 << 10;

/// An eviction frees this fraction of the pool, so that its search is seldom made.
const FREED_FRACTION: usize = 32;

/// Reservations leave this fraction of the pool to holders.
const UNRESERVED_FRACTION: usize = 4;

/// Set in a holder's count once its bytes no longer count in the pool's.
const EVICTED: usize = 1 << (usize::BITS - 1);

pub struct Pool {
    budget: Budget,
    limit: usize,
    used: AtomicUsize,
    reserved: AtomicUsize,
    reservations: AtomicUsize,
    last_number: AtomicU64,
    holders: Mutex<Slab<Weak<Holder>>>,
    /// When a holder was last evicted. It is locked meanwhile.
    evicted_at: Mutex<Option<Instant>>,
}

/// One peer's place in a pool.
pub struct Holder {
    pool: Arc<Pool>,
    slot: u32,
    number: u64,
    bytes: AtomicUsize,
    /// What any holder of its kind needs, and does not make it heavy.
    usual_bytes: AtomicU32,
    listeners: Mutex<Listeners>,
}

/// Those who are told of a holder's eviction.
#[derive(Default)]
struct Listeners {
    owner: Option<Weak<dyn Owner>>,
    /// Made when some work first waits for it.
    eviction: Option<CancellationToken>,
}

/// For a holder that lasts long, this takes less memory than [`Holder::unless_evicted`].
pub trait Owner: Send + Sync {
    fn hear_of_eviction(&self);
}

/// Bytes that a holder holds until this is dropped.
pub struct Charge {
    holder: Arc<Holder>,
    bytes: usize,
}

/// Bytes that every peer of a kind needs, and that nobody is evicted for holding.
pub struct Reservation {
    pool: Arc<Pool>,
    bytes: usize,
}

impl Pool {
    pub fn new(budget: Budget, limit: usize) -> Arc<Self> {
        Arc::new(Self {
            budget,
            limit,
            used: AtomicUsize::new(0),
            reserved: AtomicUsize::new(0),
            reservations: AtomicUsize::new(0),
            last_number: AtomicU64::new(0),
            holders: Mutex::default(),
            evicted_at: Mutex::default(),
        })
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn is_half_full(&self) -> bool {
        self.used.load(Relaxed) > self.limit / 2
    }

    pub fn is_nearly_full(&self) -> bool {
        self.used.load(Relaxed) > self.limit - self.limit / 8
    }

    pub fn evicted_at(&self) -> Option<Instant> {
        *self.evicted_at.lock()
    }

    pub fn holders(&self) -> usize {
        self.holders.lock().len()
    }

    pub fn holder(self: &Arc<Self>) -> Arc<Holder> {
        Arc::new_cyclic(|holder| Holder {
            pool: self.clone(),
            slot: self.holders.lock().insert(holder.clone()) as u32,
            number: self.last_number.fetch_add(1, Relaxed),
            bytes: AtomicUsize::new(0),
            usual_bytes: AtomicU32::new(0),
            listeners: Mutex::default(),
        })
    }

    pub fn reservations(&self) -> usize {
        self.reservations.load(Relaxed)
    }

    pub fn can_reserve(&self, bytes: usize) -> bool {
        self.reserved.load(Relaxed) + bytes <= self.limit - self.limit / UNRESERVED_FRACTION
    }

    pub fn reserve(self: &Arc<Self>, bytes: usize) -> Option<Reservation> {
        self.can_reserve(bytes).then(|| {
            self.reservations.fetch_add(1, Relaxed);
            self.reserved.fetch_add(bytes, Relaxed);
            self.used.fetch_add(bytes, Relaxed);
            self.make_room();
            Reservation { pool: self.clone(), bytes }
        })
    }

    /// Evicts a few holders although the pool has room, for when something else has run out. Says
    /// whether there were any.
    pub fn thin_out(&self) -> bool {
        let used = self.used.load(Relaxed);
        self.evict_down_to(used - used.div_ceil(FREED_FRACTION)) > 0
    }

    pub fn measure(&self) {
        self.budget.show_use(self.used.load(Relaxed), self.limit);
    }

    fn make_room(&self) {
        if self.used.load(Relaxed) > self.limit {
            self.evict_down_to(self.limit - self.limit / FREED_FRACTION);
        }
    }

    fn evict_down_to(&self, target: usize) -> usize {
        let mut evicted_at = self.evicted_at.lock();
        if self.used.load(Relaxed) <= target {
            return 0;
        }
        let holders: Vec<_> =
            self.holders.lock().iter().filter_map(|(_, holder)| holder.upgrade()).collect();
        let mut weighed: Vec<_> = holders.iter().map(|holder| (holder.bytes(), holder)).collect();
        weighed.retain(|(bytes, _)| *bytes > 0);
        weighed.sort_by_cached_key(|(bytes, holder)| {
            let weight = bytes.saturating_sub(holder.usual_bytes.load(Relaxed) as usize);
            (Reverse(weight / STEP_BYTES), holder.number)
        });
        let mut evicted = 0;
        for (bytes, holder) in weighed {
            if self.used.load(Relaxed) <= target {
                break;
            }
            self.budget.shed(format!("a connection that held {bytes} bytes was closed"));
            holder.evict();
            *evicted_at = Some(Instant::now());
            evicted += 1;
        }
        evicted
    }
}

impl Holder {
    pub fn charge(self: &Arc<Self>, bytes: usize) -> Charge {
        let mut charge = Charge { holder: self.clone(), bytes: 0 };
        charge.resize(bytes);
        charge
    }

    /// Zero once it has been evicted.
    pub fn bytes(&self) -> usize {
        let count = self.bytes.load(Relaxed);
        if count & EVICTED == 0 { count } else { 0 }
    }

    pub fn set_usual_bytes(&self, bytes: usize) {
        self.usual_bytes.store(bytes.try_into().unwrap_or(u32::MAX), Relaxed);
    }

    /// It differs from that of every other holder of the pool.
    pub fn number(&self) -> u64 {
        self.number
    }

    pub fn evict(&self) {
        let count = self.bytes.fetch_or(EVICTED, Relaxed);
        if count & EVICTED == 0 {
            self.pool.used.fetch_sub(count, Relaxed);
            let Listeners { owner, eviction } = std::mem::take(&mut *self.listeners.lock());
            if let Some(eviction) = eviction {
                eviction.cancel();
            }
            if let Some(owner) = owner.and_then(|owner| owner.upgrade()) {
                owner.hear_of_eviction();
            }
        }
    }

    pub fn is_evicted(&self) -> bool {
        self.bytes.load(Relaxed) & EVICTED != 0
    }

    /// It is not told of an eviction that has happened already.
    pub fn set_owner(&self, owner: Weak<dyn Owner>) {
        self.listeners.lock().owner = Some(owner);
    }

    pub async fn unless_evicted<F: Future>(&self, work: F) -> Option<F::Output> {
        let eviction = self.listeners.lock().eviction.get_or_insert_default().clone();
        // An eviction that took the lock first has not seen this token.
        if self.is_evicted() {
            return None;
        }
        eviction.run_until_cancelled(work).await
    }
}

impl Charge {
    pub fn holder(&self) -> &Arc<Holder> {
        &self.holder
    }

    pub fn resize(&mut self, bytes: usize) {
        let Holder { pool, bytes: count, .. } = &*self.holder;
        let before = std::mem::replace(&mut self.bytes, bytes);
        if bytes > before {
            // The pool's count rises first, so that an eviction never takes it below zero.
            let added = bytes - before;
            pool.used.fetch_add(added, Relaxed);
            if count.fetch_add(added, Relaxed) & EVICTED == 0 {
                pool.make_room();
            } else {
                pool.used.fetch_sub(added, Relaxed);
            }
        } else if bytes < before && count.fetch_sub(before - bytes, Relaxed) & EVICTED == 0 {
            pool.used.fetch_sub(before - bytes, Relaxed);
        }
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        self.pool.holders.lock().remove(self.slot as usize);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.resize(0);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.pool.reservations.fetch_sub(1, Relaxed);
        self.pool.reserved.fetch_sub(self.bytes, Relaxed);
        self.pool.used.fetch_sub(self.bytes, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::{
        future::pending,
        pin::pin,
        task::{Context, Poll, Waker},
    };

    use super::*;

    const MIB: usize = 1 << 20;

    fn evicted(charges: &[Charge]) -> Vec<bool> {
        charges.iter().map(|charge| charge.holder().is_evicted()).collect()
    }

    #[test]
    fn the_heaviest_holder_loses_and_not_the_arrival() {
        let pool = Pool::new(Budget::Clients, 10 * MIB);
        let mut charges = [2, 5, 3, 1].map(|mib| pool.holder().charge(mib * MIB));
        assert_eq!(evicted(&charges), [false, true, false, false]);

        charges[1].resize(50 * MIB);
        assert_eq!(pool.used.load(Relaxed), 6 * MIB);
        drop(charges);
        assert_eq!((pool.used.load(Relaxed), pool.holders.lock().len()), (0, 0));
    }

    #[test]
    fn work_ends_at_an_eviction_whether_it_began_before_or_after() {
        let holder = Pool::new(Budget::Clients, MIB).holder();
        let cx = &mut Context::from_waker(Waker::noop());
        let mut before = pin!(holder.unless_evicted(pending::<()>()));
        assert_eq!(before.as_mut().poll(cx), Poll::Pending);
        holder.evict();
        assert_eq!(before.poll(cx), Poll::Ready(None));
        assert_eq!(pin!(holder.unless_evicted(pending::<()>())).poll(cx), Poll::Ready(None));
    }

    #[test]
    fn of_light_holders_the_oldest_give_way() {
        let pool = Pool::new(Budget::Strangers, 100_000);
        let charges = [20_000, 30_000, 50_000, 40_000].map(|bytes| {
            let holder = pool.holder();
            holder.set_usual_bytes(bytes - 1000);
            holder.charge(bytes)
        });
        assert_eq!(evicted(&charges), [true, true, false, false]);
        assert!(pool.thin_out());
        assert_eq!(evicted(&charges), [true, true, true, false]);
    }

    #[test]
    fn a_reservation_displaces_holders_but_leaves_them_a_quarter() {
        let pool = Pool::new(Budget::Clients, 8 * MIB);
        let charges = [4, 1].map(|mib| pool.holder().charge(mib * MIB));
        let reservation = pool.reserve(6 * MIB).unwrap();
        assert_eq!(evicted(&charges), [true, false]);
        assert!(pool.reserve(1).is_none());
        drop(reservation);
        assert!(pool.reserve(1).is_some());
    }
}
