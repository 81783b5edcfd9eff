//! The fields of etcd's v3 messages that Quorate uses. Writing them out spares users a `protoc`.

use prost::Message;

pub const STATUS: &str = "/etcdserverpb.Maintenance/Status";
pub const MEMBER_LIST: &str = "/etcdserverpb.Cluster/MemberList";
pub const RANGE: &str = "/etcdserverpb.KV/Range";
pub const MEMBER_ADD: &str = "/etcdserverpb.Cluster/MemberAdd";
pub const MEMBER_PROMOTE: &str = "/etcdserverpb.Cluster/MemberPromote";
pub const MEMBER_REMOVE: &str = "/etcdserverpb.Cluster/MemberRemove";
pub const MOVE_LEADER: &str = "/etcdserverpb.Maintenance/MoveLeader";
pub const DEFRAGMENT: &str = "/etcdserverpb.Maintenance/Defragment";
pub const COMPACT: &str = "/etcdserverpb.KV/Compact";
pub const PUT: &str = "/etcdserverpb.KV/Put";
pub const DELETE_RANGE: &str = "/etcdserverpb.KV/DeleteRange";
pub const ALARM: &str = "/etcdserverpb.Maintenance/Alarm";
pub const SNAPSHOT: &str = "/etcdserverpb.Maintenance/Snapshot";

#[derive(Clone, Message)]
pub struct Header {
    #[prost(uint64, tag = "1")]
    pub cluster_id: u64,
    #[prost(uint64, tag = "2")]
    pub member_id: u64,
    #[prost(int64, tag = "3")]
    pub revision: i64,
}

#[derive(Clone, Message)]
pub struct Status {
    #[prost(message, required, tag = "1")]
    pub header: Header,
    #[prost(string, tag = "2")]
    pub version: String,
    #[prost(int64, tag = "3")]
    pub db_size: i64,
    #[prost(uint64, tag = "4")]
    pub leader: u64,
    #[prost(uint64, tag = "5")]
    pub raft_index: u64,
    #[prost(uint64, tag = "6")]
    pub raft_term: u64,
    #[prost(uint64, tag = "7")]
    pub raft_applied_index: u64,
    /// Includes the cluster's alarms, as in `memberID:12 alarm:NOSPACE`.
    #[prost(string, repeated, tag = "8")]
    pub errors: Vec<String>,
    #[prost(int64, tag = "9")]
    pub db_size_in_use: i64,
    #[prost(bool, tag = "10")]
    pub is_learner: bool,
}

#[derive(Clone, Message)]
pub struct MemberList {
    #[prost(message, repeated, tag = "2")]
    pub members: Vec<ListedMember>,
}

#[derive(Clone, Message)]
pub struct ListedMember {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    /// Empty for a member that has never started.
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, repeated, tag = "3")]
    pub peer_urls: Vec<String>,
    #[prost(string, repeated, tag = "4")]
    pub client_urls: Vec<String>,
    #[prost(bool, tag = "5")]
    pub is_learner: bool,
}

/// A read that is linearizable, as reads are unless they ask otherwise.
#[derive(Clone, Message)]
pub struct Range {
    #[prost(bytes = "vec", tag = "1")]
    pub key: Vec<u8>,
}

#[derive(Clone, Message)]
pub struct Found {
    #[prost(message, repeated, tag = "2")]
    pub entries: Vec<Entry>,
}

#[derive(Clone, Message)]
pub struct Entry {
    #[prost(int64, tag = "2")]
    pub create_revision: i64,
}

#[derive(Clone, Message)]
pub struct Add {
    #[prost(string, repeated, tag = "1")]
    pub peer_urls: Vec<String>,
    #[prost(bool, tag = "2")]
    pub is_learner: bool,
}

#[derive(Clone, Message)]
pub struct Added {
    #[prost(message, required, tag = "2")]
    pub member: ListedMember,
}

#[derive(Clone, Message)]
pub struct Named {
    #[prost(uint64, tag = "1")]
    pub id: u64,
}

#[derive(Clone, Message)]
pub struct Compaction {
    #[prost(int64, tag = "1")]
    pub revision: i64,
    /// Answers only once the old revisions are out of the database.
    #[prost(bool, tag = "2")]
    pub physical: bool,
}

#[derive(Clone, Message)]
pub struct AlarmChange {
    #[prost(int32, tag = "1")]
    pub action: i32,
    #[prost(uint64, tag = "2")]
    pub member: u64,
    #[prost(int32, tag = "3")]
    pub alarm: i32,
}

#[derive(Clone, Message)]
pub struct Alarms {
    #[prost(message, repeated, tag = "2")]
    pub alarms: Vec<Alarm>,
}

#[derive(Clone, Message)]
pub struct Alarm {
    #[prost(uint64, tag = "1")]
    pub member: u64,
    #[prost(int32, tag = "2")]
    pub alarm: i32,
}

#[derive(Clone, Message)]
pub struct Piece {
    #[prost(bytes = "bytes", tag = "3")]
    pub blob: prost::bytes::Bytes,
}
