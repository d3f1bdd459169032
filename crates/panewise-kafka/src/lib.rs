//! Kafka for Panewise, on librdkafka. It knows messages and offsets, and nothing of windows or checkpoints.
//!
//! ```text
//! settings   librdkafka's, from the user's file, and which of them are secret
//! client     what every connection shares: its context, and the `Host` that it reports to
//! topic      one topic of one cluster, and the questions that a run begins with
//! reader     follows all of its partitions, while a `survey` finds where they end
//! sender     writes to it
//! registry   a schema registry, for `avro`
//! ```

mod avro;
mod client;
mod error;
mod messages;
mod reader;
mod registry;
mod sender;
mod settings;
mod survey;
mod topic;

pub use avro::{AvroReader, AvroRows, AvroWriter};
pub use client::Host;
pub use error::{Error, Result};
pub use messages::Messages;
pub use reader::{Backlogs, Reader, Reading};
pub use registry::Registry;
pub use sender::{Outgoing, Sender};
pub use settings::Settings;
pub use topic::{Creation, Inquiry, Topic};
