//! Times: reading them from text, their zones, and the axis of integer ticks that windows lie on.

mod axis;
mod casts;
pub(crate) mod grammar;
mod unit;
mod zone;

pub(crate) use axis::TimeAxis;
pub use casts::{check_days, is_text, nanos_in, strict_cast};
pub(crate) use casts::{from_stored_integers, stored_integers};
pub(crate) use unit::Unit;
pub(crate) use zone::too_far;
pub use zone::{Ambiguous, Zone};
