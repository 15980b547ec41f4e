//! The core's own calls and namespace, registered as any feature's are.

use tidings_proto::{
    ClusterStatus, DESCRIPTORS, Error, ExportRequest, Json, ListRequest, Page, Pages, PostRequest,
    Posted, ReadManyRequest, ReadRequest, RouterName, StatusRequest, TopicList, TopicsRequest,
    link::to_router::Call,
};

use crate::{
    Access, Api, Caller, Feature, Listed, Listing, NamespaceDefaults, Setup, changes::ChangeFeed,
    events::FirstAttempt, topic, transactions::Guard,
};

pub(crate) struct Basics;

impl Feature for Basics {
    fn new(setup: &mut Setup) -> Result<Self, String> {
        setup.protos(DESCRIPTORS);
        setup.entity::<FirstAttempt>();
        setup.entity::<Guard>();
        setup.require::<ChangeFeed>()?;
        let read = Some(Access::Nobody);
        setup.namespace("tidings", NamespaceDefaults { read, is_kept: true, ..Default::default() });
        setup
            .call("tidings.v1.Backend.Post", Self::post)
            .topics(|request| request.events.iter().map(|event| event.topic.clone()).collect());
        setup.call("tidings.v1.Backend.Read", Self::read).topics(|read| vec![read.topic.clone()]);
        setup
            .call("tidings.v1.Backend.ReadMany", Self::read_many)
            .topics(|request| request.reads.iter().map(|read| read.topic.clone()).collect());
        setup.call("tidings.v1.Backend.ListTopics", Self::list_topics).keeps_to_scope();
        setup.call("tidings.v1.Backend.Export", Self::export_player);
        setup.call("tidings.v1.Cluster.Status", Self::status);
        setup.call("tidings.v1.Cluster.Drain", Self::drain);
        setup.call("tidings.v1.Cluster.Remove", Self::remove);
        Ok(Self)
    }
}

impl Basics {
    async fn post(&self, api: &Api, _: &Caller, request: PostRequest) -> Result<Posted, Error> {
        let (posts, stamps) = api.prepare_post(None, request)?.fix_times(api).await?;
        api.deliver(posts, &stamps, None).await.map(|()| Posted {})
    }

    async fn read(&self, api: &Api, _: &Caller, request: ReadRequest) -> Result<Page, Error> {
        api.read(request).await
    }

    async fn read_many(
        &self,
        api: &Api,
        _: &Caller,
        request: ReadManyRequest,
    ) -> Result<Pages, Error> {
        Ok(Pages { pages: api.read_many(request.reads).await? })
    }

    async fn list_topics(
        &self,
        api: &Api,
        caller: &Caller,
        TopicsRequest { namespace, cursor, limit }: TopicsRequest,
    ) -> Result<TopicList, Error> {
        let listing =
            Listing { caller, covered_in: &namespace, page: ListRequest { cursor, limit } };
        let Listed { ids, next } = api.list_topics(&namespace, listing).await?;
        Ok(TopicList { topics: ids.iter().map(|id| topic(&namespace, id)).collect(), next })
    }

    async fn export_player(
        &self,
        api: &Api,
        _: &Caller,
        request: ExportRequest,
    ) -> Result<Json, Error> {
        let export = api.export_player(&request.player).await?;
        Ok(Json::of(&export).expect("it is plain JSON"))
    }

    async fn status(
        &self,
        api: &Api,
        _: &Caller,
        request: StatusRequest,
    ) -> Result<ClusterStatus, Error> {
        api.routers.administer(Call::Status(request)).await
    }

    async fn drain(&self, api: &Api, _: &Caller, name: RouterName) -> Result<ClusterStatus, Error> {
        api.routers.administer(Call::Drain(name)).await
    }

    async fn remove(
        &self,
        api: &Api,
        _: &Caller,
        name: RouterName,
    ) -> Result<ClusterStatus, Error> {
        api.routers.administer(Call::Remove(name)).await
    }
}
