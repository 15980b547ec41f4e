//! Decides, once a heartbeat, whether a client is still there. Deliveries read no clock for it.

use tidings_proto::Error;

/// Heartbeats in a row that a client may be silent or stuck.
const PATIENCE: u8 = 3;

#[derive(Default)]
pub(super) struct Pulse {
    silent: u8,
    stuck: u8,
}

/// What a socket did since the last heartbeat.
#[derive(Default, Clone, Copy)]
pub(crate) struct Activity {
    /// The client sent something, or made room in a full socket.
    pub heard: bool,
    /// Data is waiting and none has left.
    pub stuck: bool,
}

impl Pulse {
    /// Says whether to ping.
    pub fn beat(&mut self, activity: Activity) -> Result<bool, Error> {
        self.silent = if activity.heard { 0 } else { self.silent + 1 };
        self.stuck = if activity.stuck { self.stuck + 1 } else { 0 };
        if self.stuck >= PATIENCE {
            Err(Error::unavailable("the client stopped reading"))
        } else if self.silent >= PATIENCE {
            Err(Error::unavailable("the client stopped answering pings"))
        } else {
            Ok(self.silent > 0)
        }
    }
}
