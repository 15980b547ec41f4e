//! The code that `build.rs` makes from the `.proto` files.

pub mod tidings {
    pub mod v1 {
        include!(concat!(env!("OUT_DIR"), "/tidings.v1.rs"));

        #[allow(clippy::all)]
        mod json {
            use super::*;
            include!(concat!(env!("OUT_DIR"), "/tidings.v1.serde.rs"));
            include!(concat!(env!("OUT_DIR"), "/complete/tidings.v1.serde.rs"));
        }

        // Written by hand so that a token cannot reach a log.
        impl std::fmt::Debug for Connect {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct("Connect").finish_non_exhaustive()
            }
        }

        impl std::fmt::Debug for Renew {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct("Renew").finish_non_exhaustive()
            }
        }
    }

    pub mod link {
        pub mod v1 {
            include!(concat!(env!("OUT_DIR"), "/tidings.link.v1.rs"));
        }
    }
}
