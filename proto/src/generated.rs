//! The code that `build.rs` makes from the `.proto` files.

/// The public `.proto` files, as an encoded `FileDescriptorSet`.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

pub mod tidings {
    pub mod v1 {
        include!(concat!(env!("OUT_DIR"), "/tidings.v1.rs"));

        #[allow(clippy::all)]
        mod json {
            use super::*;
            include!(concat!(env!("OUT_DIR"), "/tidings.v1.serde.rs"));
            include!(concat!(env!("OUT_DIR"), "/complete/tidings.v1.serde.rs"));
        }

        /// So that a credential cannot reach a log.
        macro_rules! hide_fields {
            ($($message:ident),*) => {$(
                impl std::fmt::Debug for $message {
                    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                        f.debug_struct(stringify!($message)).finish_non_exhaustive()
                    }
                }
            )*};
        }

        include!(concat!(env!("OUT_DIR"), "/secret.rs"));
    }

    pub mod link {
        pub mod v1 {
            pub use crate::posts::{Posts, SentPost};

            include!(concat!(env!("OUT_DIR"), "/tidings.link.v1.rs"));
        }
    }
}
