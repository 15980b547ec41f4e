//! Finds what answers a request.

use std::{collections::HashMap, sync::Arc};

use axum::{Router, extract::Request, http::Method, response::Response};
use futures_util::{FutureExt, future::Either};
use tower::ServiceExt;

use crate::gate::{Connection, Door};

#[derive(Default)]
pub(super) struct Routes {
    pub all: Router,
    /// Those of them that are posted to a fixed path, as all of gRPC is. Most requests are, and a
    /// look here costs far less than axum's layers.
    posts: HashMap<String, Arc<Door>>,
}

impl Routes {
    pub fn with_door(mut self, door: Door) -> Self {
        let door = Arc::new(door);
        self.all = self.all.route(&door.path, door.clone().route());
        if door.verb == Method::POST && !door.path.contains('{') {
            self.posts.insert(door.path.clone(), door);
        }
        self
    }

    pub fn respond(
        &self,
        connection: Arc<Connection>,
        mut request: Request,
    ) -> impl Future<Output = Response> + Send + use<> {
        if request.method() == Method::POST
            && let Some(door) = self.posts.get(request.uri().path())
        {
            return Either::Left(door.clone().enter(connection, request));
        }
        request.extensions_mut().insert(connection);
        Either::Right(self.all.clone().oneshot(request).map(|Ok(response)| response))
    }
}
