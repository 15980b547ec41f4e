//! Lets work pile up before a task takes it.

use std::{future::poll_fn, mem, task::Poll};

/// Goes to the back of the runtime's queue.
///
/// A task that another wakes runs next, and so would take each sender's work by itself. Unlike
/// `yield_now`, this does not wait for a look at the sockets, which is a system call.
pub async fn give_way() {
    let mut has_waited = false;
    poll_fn(|cx| {
        if mem::replace(&mut has_waited, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
