//! What HTTP and gRPC share: the key's scope, and the budget for large replies.

use tidings_proto::Error;

use super::{Call, Caller, Payload};
use crate::{
    Api,
    gate::{Backend, Connection},
    keys::{Action, Pass},
};

impl<Request: Payload, Reply: Payload> Call<Request, Reply> {
    /// The rarer ways are boxed, so that they are no part of every call's size.
    pub(super) async fn answer_backend<T: Send>(
        &self,
        api: &Api,
        Backend { connection, pass }: &Backend,
        request: Request,
        encode: fn(Reply) -> T,
    ) -> Result<T, Error> {
        if self.waits {
            let answering = self.answer_by_present_key(api, connection, pass, request);
            let stopping = || Error::unavailable("the server is stopping; try again");
            let reply = Box::pin(connection.stop.run_until_cancelled(answering)).await;
            return reply.ok_or_else(stopping)?.map(encode);
        }
        let caller = self.admit_backend(pass, &request)?;
        let answer = |request| (self.handler)(api, &caller, request);
        if self.declaration.action != Action::Read {
            return answer(request).await.map(encode);
        }
        Box::pin(connection.serve_page(|| answer(request.clone()), encode)).await
    }

    /// A key may be narrowed or withdrawn while its call waits.
    async fn answer_by_present_key(
        &self,
        api: &Api,
        connection: &Connection,
        pass: &Pass,
        request: Request,
    ) -> Result<Reply, Error> {
        let renew = || connection.renew(pass, &self.declaration.action);
        loop {
            let before = renew()?;
            let caller = self.admit_backend(&before, &request)?;
            let reply = (self.handler)(api, &caller, request.clone()).await?;
            if renew()? == before {
                return Ok(reply);
            }
        }
    }

    fn admit_backend(&self, pass: &Pass, request: &Request) -> Result<Caller, Error> {
        if self.keeps_to_scope {
            return Ok(pass.scope().map_or(Caller::Backend, Caller::Scoped));
        }
        pass.admit(|| self.topics.map(|topics| topics(request))).map(|()| Caller::Backend)
    }
}
