use prost::Message;
use tidings_proto::{
    link::{FromRouter, SentPost, ToRouter, from_router::Body, to_router::Call},
    memory,
};

/// What a message takes in memory. Cells in bulk cross a link encoded, so that is close to its length.
pub trait Weigh: Message + Sized + 'static {
    fn weigh(&self) -> usize {
        size_of::<Self>() + self.encoded_len() + self.parts_bytes()
    }

    /// Of its list of posts, commands or answers.
    fn parts_bytes(&self) -> usize;
}

impl Weigh for ToRouter {
    fn parts_bytes(&self) -> usize {
        match &self.call {
            Some(Call::Write(write)) => {
                memory::list(&write.posts)
                    + write.posts.iter().map(SentPost::overhead).sum::<usize>()
            }
            Some(Call::Commands(call)) => memory::list(&call.commands),
            _ => 0,
        }
    }
}

impl Weigh for FromRouter {
    fn parts_bytes(&self) -> usize {
        match &self.body {
            Some(Body::Answers(answers)) => memory::list(&answers.answers),
            _ => 0,
        }
    }
}
