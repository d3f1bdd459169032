//! Topics in and out, against librdkafka's own mock of a cluster.

mod cluster;
mod messages;
mod once;
mod troubles;
mod waiting;
