//! The `Posts` of `link.proto`, in a form that a link within one process need not encode.

use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use prost::{
    DecodeError, Message,
    encoding::{self, DecodeContext, WireType},
};

use crate::{
    link::{Post, Terms},
    memory,
};

const POSTS_TAG: u32 = 1;
const TERMS_TAG: u32 = 2;

/// A post with more is queued encoded, since small cells take several times as much decoded.
const DECODED_CELLS: usize = 64;

/// The call succeeds if all are stored. After an error or a refusal, any of them may be.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Posts {
    pub posts: Vec<SentPost>,
    pub terms: Option<Terms>,
}

/// The two are the same on the wire, and what comes from the wire is encoded.
#[derive(Debug, Clone, PartialEq)]
pub enum SentPost {
    Decoded(Arc<Post>),
    Encoded(Bytes),
}

impl SentPost {
    pub fn new(post: &Arc<Post>) -> Self {
        if post.cells.len() <= DECODED_CELLS {
            Self::Decoded(post.clone())
        } else {
            Self::Encoded(post.encode_to_vec().into())
        }
    }

    pub fn decode(&self) -> Result<Arc<Post>, DecodeError> {
        match self {
            Self::Decoded(post) => Ok(post.clone()),
            Self::Encoded(bytes) => Post::decode(&bytes[..]).map(Arc::new),
        }
    }

    /// The memory that it takes beyond its encoded length.
    pub fn overhead(&self) -> usize {
        match self {
            Self::Decoded(post) => memory::shared(size_of::<Post>()) + memory::list(&post.cells),
            Self::Encoded(_) => 0,
        }
    }
}

impl Message for Posts {
    fn encode_raw(&self, buffer: &mut impl BufMut) {
        for post in &self.posts {
            match post {
                SentPost::Decoded(post) => encoding::message::encode(POSTS_TAG, &**post, buffer),
                SentPost::Encoded(bytes) => encoding::bytes::encode(POSTS_TAG, bytes, buffer),
            }
        }
        if let Some(terms) = &self.terms {
            encoding::message::encode(TERMS_TAG, terms, buffer);
        }
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        match tag {
            POSTS_TAG => {
                let mut bytes = Bytes::new();
                encoding::bytes::merge(wire_type, &mut bytes, buffer, context)?;
                self.posts.push(SentPost::Encoded(bytes));
                Ok(())
            }
            TERMS_TAG => encoding::message::merge(
                wire_type,
                self.terms.get_or_insert_default(),
                buffer,
                context,
            ),
            _ => encoding::skip_field(wire_type, tag, buffer, context),
        }
    }

    fn encoded_len(&self) -> usize {
        let post_len = |post: &SentPost| match post {
            SentPost::Decoded(post) => encoding::message::encoded_len(POSTS_TAG, &**post),
            SentPost::Encoded(bytes) => encoding::bytes::encoded_len(POSTS_TAG, bytes),
        };
        let terms_len = |terms: &Terms| encoding::message::encoded_len(TERMS_TAG, terms);
        self.posts.iter().map(post_len).chain(self.terms.iter().map(terms_len)).sum()
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Cell;

    /// As `link.proto` declares it.
    #[derive(Clone, PartialEq, Message)]
    struct Declared {
        #[prost(bytes = "vec", repeated, tag = 1)]
        posts: Vec<Vec<u8>>,
        #[prost(message, optional, tag = 2)]
        terms: Option<Terms>,
    }

    #[test]
    fn posts_of_any_size_cross_the_wire_as_declared() {
        let posts = [0, 1, DECODED_CELLS, DECODED_CELLS + 1].map(|cells| {
            Arc::new(Post { topic: "t".into(), cells: vec![Cell::put("k", "f", "v", 1); cells] })
        });
        let terms = Some(Terms { are_recorded: true, ..Terms::default() });
        let sent = Posts { posts: posts.iter().map(SentPost::new).collect(), terms };
        let encoded = posts.iter().map(|post| post.encode_to_vec()).collect();
        let wire = Declared { posts: encoded, terms }.encode_to_vec();
        assert_eq!(sent.encode_to_vec(), wire);
        assert_eq!(sent.encoded_len(), wire.len());

        let received = Posts::decode(&wire[..]).unwrap();
        assert_eq!(received.terms, terms);
        assert_eq!(Vec::from_iter(received.posts.iter().flat_map(SentPost::decode)), posts);
    }
}
