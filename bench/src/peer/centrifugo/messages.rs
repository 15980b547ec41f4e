//! The fields of Centrifugo's client protocol and server API that the scenarios use.

use prost::{Message, bytes::Bytes};

#[derive(Message)]
pub struct Command {
    #[prost(uint32, tag = 1)]
    pub id: u32,
    #[prost(message, tag = 4)]
    pub connect: Option<Connect>,
    #[prost(message, tag = 5)]
    pub subscribe: Option<Subscribe>,
}

#[derive(Message)]
pub struct Connect {
    #[prost(string, tag = 1)]
    pub token: String,
}

#[derive(Message)]
pub struct Subscribe {
    #[prost(string, tag = 1)]
    pub channel: String,
    #[prost(bool, tag = 3)]
    pub recover: bool,
    #[prost(string, tag = 6)]
    pub epoch: String,
    #[prost(uint64, tag = 7)]
    pub offset: u64,
    #[prost(bool, tag = 15)]
    pub is_map: bool,
    #[prost(int32, tag = 16)]
    pub phase: i32,
}

#[derive(Message)]
pub struct Reply {
    #[prost(uint32, tag = 1)]
    pub id: u32,
    #[prost(message, tag = 2)]
    pub error: Option<Failure>,
    #[prost(message, tag = 4)]
    pub push: Option<Push>,
    #[prost(message, tag = 6)]
    pub subscribed: Option<Subscribed>,
}

#[derive(Message)]
pub struct Failure {
    #[prost(string, tag = 2)]
    pub message: String,
}

#[derive(Message)]
pub struct Push {
    #[prost(string, tag = 2)]
    pub channel: String,
    #[prost(message, tag = 4)]
    pub publication: Option<Publication>,
}

#[derive(Message)]
pub struct Publication {
    #[prost(bytes = "bytes", tag = 4)]
    pub data: Bytes,
    #[prost(uint64, tag = 6)]
    pub offset: u64,
}

#[derive(Message)]
pub struct Subscribed {
    #[prost(string, tag = 6)]
    pub epoch: String,
    #[prost(message, repeated, tag = 7)]
    pub missed: Vec<Publication>,
    #[prost(bool, tag = 8)]
    pub recovered: bool,
    #[prost(uint64, tag = 9)]
    pub offset: u64,
    #[prost(int32, tag = 16)]
    pub phase: i32,
    #[prost(message, repeated, tag = 18)]
    pub state: Vec<Publication>,
}

#[derive(Message)]
pub struct Batch {
    #[prost(message, repeated, tag = 1)]
    pub calls: Vec<Call>,
}

#[derive(Message)]
pub struct Call {
    #[prost(message, tag = 4)]
    pub publish: Option<Publish>,
    #[prost(message, tag = 36)]
    pub map_publish: Option<MapPublish>,
}

#[derive(Message)]
pub struct Publish {
    #[prost(string, tag = 1)]
    pub channel: String,
    #[prost(string, tag = 2)]
    pub data: String,
}

#[derive(Message)]
pub struct MapPublish {
    #[prost(string, tag = 1)]
    pub channel: String,
    #[prost(string, tag = 2)]
    pub key: String,
    #[prost(string, tag = 3)]
    pub data: String,
}

#[derive(Message)]
pub struct Answers {
    #[prost(message, repeated, tag = 1)]
    pub answers: Vec<Answer>,
}

#[derive(Message)]
pub struct Answer {
    #[prost(message, tag = 2)]
    pub error: Option<Failure>,
}
