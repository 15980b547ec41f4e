//! A call: its declaration in a `.proto` file, and its handler. Each transport serves it from those.

mod backend;
mod declaration;
mod grpc;
mod http;
mod socket;

use std::{any::Any, collections::BTreeMap, net::IpAddr, sync::Arc};

use axum::http::Method;
use futures_util::{FutureExt, future::BoxFuture};
use prost::{Message, Name};
use serde::{Serialize, de::DeserializeOwned};
use tidings_proto::{Error, invoke, invoked};

pub(crate) use self::declaration::{Declaration, Rest, Route, actions_in};
use crate::{
    Api, Claims, Feature,
    gate::{Answerer, Door},
    keys::Scope,
};

/// Who made a call. A backend's key has been checked for the call's action and topics.
#[derive(Clone)]
pub enum Caller {
    Backend,
    /// A backend whose key covers only some topics, in a call that [`Call::keeps_to_scope`].
    Scoped(Scope),
    Player(Arc<Claims>),
    /// Anyone, from this address, for a call that is `open`.
    Stranger(IpAddr),
}

impl Caller {
    pub fn player(&self) -> Option<&str> {
        match self {
            Self::Player(claims) => Some(&claims.sub),
            Self::Backend | Self::Scoped(_) | Self::Stranger(_) => None,
        }
    }

    /// Whether it is a backend whose key covers the topic.
    pub fn covers(&self, topic: &str) -> bool {
        match self {
            Self::Backend => true,
            Self::Scoped(scope) => scope.covers(topic),
            Self::Player(_) | Self::Stranger(_) => false,
        }
    }
}

/// A request or a reply, as the build generates it.
pub trait Payload:
    Message + Name + Default + Clone + Serialize + DeserializeOwned + 'static
{
}

impl<T: Message + Name + Default + Clone + Serialize + DeserializeOwned + 'static> Payload for T {}

/// A feature's `async fn(&self, &Api, &Caller, Request) -> Result<Reply, Error>`.
pub trait Handler<'a, F: 'a, Request, Reply>:
    Fn(&'a F, &'a Api, &'a Caller, Request) -> Self::Future + Send + Sync + 'static
{
    type Future: Future<Output = Result<Reply, Error>> + Send + 'a;
}

impl<'a, F: 'a, Request, Reply, H, T> Handler<'a, F, Request, Reply> for H
where
    H: Fn(&'a F, &'a Api, &'a Caller, Request) -> T + Send + Sync + 'static,
    T: Future<Output = Result<Reply, Error>> + Send + 'a,
{
    type Future = T;
}

type Answering<'a, Reply> = BoxFuture<'a, Result<Reply, Error>>;
type BoxedHandler<Request, Reply> =
    Box<dyn for<'a> Fn(&'a Api, &'a Caller, Request) -> Answering<'a, Reply> + Send + Sync>;

/// Made by [`Setup::call`](crate::Setup::call).
pub struct Call<Request, Reply> {
    declaration: Declaration,
    handler: BoxedHandler<Request, Reply>,
    topics: Option<fn(&Request) -> Vec<String>>,
    keeps_to_scope: bool,
    waits: bool,
    advance: Option<fn(&mut Request, &Reply)>,
    admit_player: fn(&Api, &Claims) -> Result<(), Error>,
}

impl<Request: Payload, Reply: Payload> Call<Request, Reply> {
    pub(crate) fn new<F: Feature>(
        declaration: Declaration,
        handler: impl for<'a> Handler<'a, F, Request, Reply>,
    ) -> Self {
        let handler: BoxedHandler<Request, Reply> = Box::new(move |api, caller, request| {
            handler(api.feature(), api, caller, request).boxed()
        });
        Self {
            declaration,
            handler,
            topics: None,
            keeps_to_scope: false,
            waits: false,
            advance: None,
            admit_player: |_, _| Ok(()),
        }
    }

    /// The topics that a request names. A key must cover them, and without this it must cover every
    /// topic. Where the server makes an id, give the start that all such topics share.
    pub fn topics(&mut self, topics: fn(&Request) -> Vec<String>) -> &mut Self {
        self.topics = Some(topics);
        self
    }

    /// For a reply whose topics the request does not name. A key may cover any topics, and the
    /// handler leaves out those that [`Caller::covers`] denies.
    pub fn keeps_to_scope(&mut self) -> &mut Self {
        self.keeps_to_scope = true;
        self
    }

    /// For a call that changes nothing, and may wait for something to tell. It does not hold up a
    /// server that is stopping, and is made again if its key has changed meanwhile.
    pub fn waits(&mut self) -> &mut Self {
        self.waits = true;
        self
    }

    /// For a method that gives a stream. The handler is called again and again, as one that
    /// [`waits`](Self::waits), and this makes each request from the reply before.
    pub fn streams(&mut self, advance: fn(&mut Request, &Reply)) -> &mut Self {
        assert!(self.declaration.is_stream, "{} gives no stream", self.declaration.method);
        self.advance = Some(advance);
        self.waits()
    }

    /// Asked as a player's command arrives, before it waits for its turn. It suits a limit of rate.
    pub fn admit_players(&mut self, admit: fn(&Api, &Claims) -> Result<(), Error>) -> &mut Self {
        self.admit_player = admit;
        self
    }
}

impl Api {
    /// Makes a call within this process, such as `tidings.v1.Backend.Read`. No right is checked.
    pub async fn call<Request: Payload, Reply: Payload>(
        &self,
        method: &str,
        caller: &Caller,
        request: Request,
    ) -> Result<Reply, Error> {
        let call = self.features.calls.named(method);
        let call =
            call.and_then(|call| (&**call as &dyn Any).downcast_ref::<Call<Request, Reply>>());
        let unknown =
            || Error::not_found(format!("no feature serves {method} with these messages"));
        (call.ok_or_else(unknown)?.handler)(self, caller, request).await
    }
}

/// A [`Call`], whatever its messages.
pub(crate) trait AnyCall: Any + Send + Sync {
    fn declaration(&self) -> &Declaration;

    /// `given` is the path's values, if the route that it is put at has none.
    fn http(self: Arc<Self>, api: Arc<Api>, given: Option<Vec<String>>) -> Box<dyn Answerer>;

    fn grpc(self: Arc<Self>, api: Arc<Api>) -> Box<dyn Answerer>;

    /// Checks a player's command. It is carried out when the result is polled.
    fn socket(
        self: Arc<Self>,
        api: Arc<Api>,
        claims: Arc<Claims>,
        check_read: &dyn Fn(&str) -> Result<(), Error>,
        request: invoke::Request,
    ) -> Result<Answering<'static, invoked::Reply>, Error>;

    /// Takes and gives JSON.
    fn open(
        self: Arc<Self>,
        api: Arc<Api>,
        from: IpAddr,
        body: &[u8],
    ) -> Answering<'static, Vec<u8>>;
}

impl<Request: Payload, Reply: Payload> AnyCall for Call<Request, Reply> {
    fn declaration(&self) -> &Declaration {
        &self.declaration
    }

    fn http(self: Arc<Self>, api: Arc<Api>, given: Option<Vec<String>>) -> Box<dyn Answerer> {
        Box::new(http::OverHttp { call: self, api, given })
    }

    fn grpc(self: Arc<Self>, api: Arc<Api>) -> Box<dyn Answerer> {
        assert!(
            self.declaration.is_stream == self.advance.is_some(),
            "a stream needs `Call::streams`"
        );
        Box::new(grpc::OverGrpc { call: self, api })
    }

    fn socket(
        self: Arc<Self>,
        api: Arc<Api>,
        claims: Arc<Claims>,
        check_read: &dyn Fn(&str) -> Result<(), Error>,
        request: invoke::Request,
    ) -> Result<Answering<'static, invoked::Reply>, Error> {
        socket::start(self, api, claims, check_read, request)
    }

    fn open(
        self: Arc<Self>,
        api: Arc<Api>,
        from: IpAddr,
        body: &[u8],
    ) -> Answering<'static, Vec<u8>> {
        http::answer_stranger(self, api, from, body)
    }
}

/// Every call of a process.
#[derive(Default)]
pub(crate) struct Calls {
    /// By the method's full name.
    all: BTreeMap<String, Arc<dyn AnyCall>>,
    by_socket_name: BTreeMap<String, Arc<dyn AnyCall>>,
}

impl Calls {
    pub fn new(calls: Vec<Box<dyn AnyCall>>) -> Self {
        let mut all = BTreeMap::new();
        let mut by_socket_name = BTreeMap::new();
        for call in calls.into_iter().map(Arc::<dyn AnyCall>::from) {
            let Declaration { service, method, options, .. } = call.declaration();
            let name = format!("{service}.{method}");
            assert!(all.insert(name.clone(), call.clone()).is_none(), "{name} has two handlers");
            if !options.socket.is_empty() {
                let is_new = by_socket_name.insert(options.socket.clone(), call.clone()).is_none();
                assert!(is_new, "two methods are the socket command {}", options.socket);
            }
        }
        Self { all, by_socket_name }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<dyn AnyCall>> {
        self.all.values()
    }

    pub fn named(&self, method: &str) -> Option<&Arc<dyn AnyCall>> {
        self.all.get(method)
    }

    pub fn on_socket(&self, name: &str) -> Option<&Arc<dyn AnyCall>> {
        self.by_socket_name.get(name)
    }

    /// The paths that `route` matches but another verb's route spells out, each with the values that
    /// it stands for. Without a route of its own there, a player called `new` could not be read at
    /// `GET /v1/things/{player}`, because of `POST /v1/things/new`.
    pub fn shadows(&self, route: &Route) -> BTreeMap<&str, Vec<String>> {
        let routes = || self.iter().filter_map(|call| call.declaration().route.as_ref());
        let is_free = |path: &str| !routes().any(|it| it.path == path && it.verb == route.verb);
        let fixed = routes().filter(|other| other.in_path.is_empty() && is_free(&other.path));
        fixed.filter_map(|other| Some((&*other.path, route.values_in(&other.path)?))).collect()
    }

    /// For the backend port.
    pub fn doors(&self, api: &Arc<Api>) -> Vec<Door> {
        let mut doors = Vec::new();
        for call in self.iter() {
            let Declaration { service, method, action, route, .. } = call.declaration();
            let grpc = call.clone().grpc(api.clone());
            doors.push(Door::new(Method::POST, &format!("/{service}/{method}"), action, grpc));
            let Some(route) = route else { continue };
            let shadows = self.shadows(route).into_iter().map(|(path, given)| (path, Some(given)));
            for (path, given) in shadows.chain([(&*route.path, None)]) {
                let http = call.clone().http(api.clone(), given);
                doors.push(Door::new(route.verb.clone(), path, action, http));
            }
        }
        doors
    }
}
