//! What stands for topics in a build without the feature `kafka`.

use arrow::datatypes::Schema;

use super::sink::{Sink, TopicPlan};
use crate::input::Host;
use crate::{Error, Result, Source};

pub(crate) fn check_topic(_: &str, _: bool, _: &Schema, _: &Source, _: &Host) -> Result<()> {
    Err(Error::without_kafka())
}

pub(crate) fn topic_sink(_: TopicPlan<'_>, _: &Schema, _: &Source, _: &Host) -> Result<Box<dyn Sink>> {
    Err(Error::without_kafka())
}
