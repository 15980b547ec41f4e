//! What a client tells the game.

use tidings_proto::{Cell, Error, ReadRequest};

use super::TopicCopy;

#[derive(Debug, Clone, PartialEq)]
pub enum ClientEvent {
    Connected {
        player: String,
    },
    /// The connection ended, or an attempt at one failed. Another attempt follows.
    Disconnected {
        reason: Error,
    },
    /// A topic's whole state, which replaces anything built from earlier events. It is fresh
    /// unless a `Stale` says otherwise.
    Loaded(TopicCopy),
    /// One update, or the difference that a later snapshot made.
    Changed(Changes),
    /// Follows a `Changed` that moved a window past everything that it held.
    Hole(Hole),
    /// The copy may be missing changes until `Fresh`.
    Stale {
        topic: String,
    },
    Fresh {
        topic: String,
    },
    /// The server ended a subscription, and its copy is gone.
    Ended {
        topic: String,
        reason: Error,
    },
    /// Unread events passed their limit and were let go. The next ones tell the present state:
    /// the connection's, and a `Loaded` for each topic that is still followed.
    Lagged,
    /// The client has given up, because it has no token that the server accepts. The last event.
    Failed(Error),
}

/// Changes that were applied together. To mirror them, take the lists in this order.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Changes {
    pub topic: String,
    /// Deletions that concern only pages read from below the window. Each covers a field, a key
    /// or the topic, as its `scope` says, and only cells whose `ts` is not greater than its own.
    pub deleted_below: Vec<Cell>,
    /// Cells that were deleted or expired, each with `delete` set.
    pub removed: Vec<Cell>,
    /// New cells and new values.
    pub set: Vec<Cell>,
    /// Keys that left the window. They still exist on the server.
    pub slid_out: Vec<String>,
    /// Whether there are now keys below the window.
    pub more: bool,
}

/// Keys that the client was never sent may lie between these two.
#[derive(Debug, Clone, PartialEq)]
pub struct Hole {
    pub topic: String,
    /// The greatest key that the copy held. `None` if it was empty.
    pub after: Option<String>,
    /// Where the window now starts.
    pub before: String,
}

/// Why a client's post was not acknowledged.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum PostError {
    /// It was refused, or never sent.
    #[error("the post was not stored: {0}")]
    NotStored(Error),
    /// The reply was lost, or the server could not tell. A repeat would be stamped anew, and could
    /// overwrite what others have written since; so the game decides.
    #[error("the post may or may not be stored: {0}")]
    MaybeStored(Error),
}

impl Hole {
    /// The first page down from the window. Follow `next` until a key is not above `after`.
    pub fn request(&self) -> ReadRequest {
        ReadRequest {
            topic: self.topic.clone(),
            descending: true,
            start_after: self.before.clone(),
            ..ReadRequest::default()
        }
    }
}

impl PostError {
    pub fn cause(&self) -> &Error {
        let (Self::NotStored(cause) | Self::MaybeStored(cause)) = self;
        cause
    }
}
