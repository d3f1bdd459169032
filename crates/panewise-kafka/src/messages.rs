//! Messages of one partition, by column.

use arrow::array::{ArrayBuilder, LargeBinaryArray, LargeBinaryBuilder, TimestampMillisecondArray};
use rdkafka::Message;

/// Messages of one partition, in order.
pub struct Messages {
    /// Which partition that is.
    pub partition: i32,
    /// They ascend, and may have gaps.
    pub offsets: Vec<i64>,
    /// As the producer or the broker set them.
    pub timestamps: TimestampMillisecondArray,
    /// Null for a message without one.
    pub keys: LargeBinaryArray,
    /// Null for a tombstone.
    pub values: LargeBinaryArray,
}

/// Copies messages out of librdkafka's buffers, so that those can be freed.
pub(crate) struct Gathered {
    offsets: Vec<i64>,
    timestamps: Vec<Option<i64>>,
    keys: LargeBinaryBuilder,
    values: LargeBinaryBuilder,
}

impl Gathered {
    /// It takes no memory while it is empty, as it mostly is on a quiet topic.
    pub fn new() -> Self {
        let column = || LargeBinaryBuilder::with_capacity(0, 0);
        Self { offsets: vec![], timestamps: vec![], keys: column(), values: column() }
    }

    pub fn push(&mut self, message: &impl Message) {
        self.offsets.push(message.offset());
        self.timestamps.push(message.timestamp().to_millis());
        self.keys.append_option(message.key());
        self.values.append_option(message.payload());
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }

    pub fn bytes(&self) -> usize {
        self.keys.values_slice().len() + self.values.values_slice().len()
    }

    /// `None` if there are none.
    pub fn finish(mut self, partition: i32) -> Option<Messages> {
        (self.len() > 0).then(|| Messages {
            partition,
            offsets: self.offsets,
            timestamps: TimestampMillisecondArray::from(self.timestamps).with_timezone("UTC"),
            keys: self.keys.finish(),
            values: self.values.finish(),
        })
    }
}
