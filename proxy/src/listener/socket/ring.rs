//! Sends to many sockets in one system call, through an io_uring that belongs to the thread.

pub(super) use self::platform::{is_available, send_all};

#[cfg(target_os = "linux")]
mod platform {
    use std::{cell::RefCell, io, os::fd::AsFd, time::Duration};

    use compio_buf::{BufResult, IntoInner};
    use compio_driver::{
        Proactor, PushEntry,
        op::{self, OpCodeFlag, SendFlags},
    };

    /// The sends in one call. More take several.
    const ENTRIES: u32 = 128;

    thread_local! {
        /// `None` if the kernel is too old or forbids it, as it does in most containers.
        static RING: RefCell<Option<Proactor>> = RefCell::new(
            open().inspect_err(|error| tracing::debug!("cannot use io_uring: {error}")).ok()
        );
    }

    pub fn is_available() -> bool {
        RING.with_borrow(Option::is_some)
    }

    /// It waits for no socket. `done` is given what each has not taken, whatever the reason.
    pub fn send_all<S: AsFd + Clone + 'static>(
        sends: impl Iterator<Item = (S, Vec<u8>)>,
        mut done: impl FnMut(S, &[u8]),
    ) {
        RING.with_borrow_mut(|ring| {
            let Some(ring) = ring else {
                return sends.for_each(|(socket, bytes)| done(socket, &bytes));
            };
            let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
            let entries = Vec::from_iter(sends.map(|(socket, bytes)| {
                (ring.push(op::Send::new(socket.clone(), bytes, flags)), socket)
            }));
            for (mut entry, socket) in entries {
                let BufResult(sent, send) = loop {
                    match entry {
                        PushEntry::Ready(result) => break result,
                        PushEntry::Pending(key) => entry = ring.pop(key),
                    }
                    if !entry.is_ready() {
                        // The ring has worked before, so an error is one that passes.
                        let _ = ring.poll(Some(Duration::ZERO));
                    }
                };
                done(socket, &send.into_inner()[sent.unwrap_or(0)..]);
            }
        });
    }

    fn open() -> io::Result<Proactor> {
        let mut ring = Proactor::builder()
            .capacity(ENTRIES)
            .detect_opcode_support(OpCodeFlag::Send)
            .build()?;
        match ring.poll(Some(Duration::ZERO)) {
            Err(error) if error.kind() != io::ErrorKind::TimedOut => Err(error),
            _ => Ok(ring),
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod platform {
    pub fn is_available() -> bool {
        false
    }

    pub fn send_all<S>(sends: impl Iterator<Item = (S, Vec<u8>)>, mut done: impl FnMut(S, &[u8])) {
        sends.for_each(|(socket, bytes)| done(socket, &bytes));
    }
}
