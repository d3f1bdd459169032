//! Times: reading them from text, their zones, and the axis of integer ticks that windows lie on.

mod axis;
mod casts;
pub(crate) mod grammar;
mod unit;
mod zone;

pub(crate) use axis::TimeAxis;
pub use casts::nanos_in;
pub(crate) use casts::{from_stored_integers, is_text, stored_integers, strict_cast};
pub(crate) use unit::Unit;
pub use zone::Zone;
