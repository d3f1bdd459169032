//! For programs that put the engine inside a system of their own: a query engine, a cluster, a pipeline.
//! Everyday use needs nothing here.
//!
//! | To | Use |
//! |---|---|
//! | Prepare batches on other threads | [`Engine::preparer`], [`Engine::push_all`] |
//! | Sort no more than the job needs | [`Engine::needs_order`], [`Engine::ascending_columns`], [`Engine::flush_sorted_by`] |
//! | Give each engine some of a stream's keys | [`Engine::set_first_time`], [`Engine::advance_clock`], [`Preparer::keys`] |
//! | Leave rows unread | [`Preparer::time_range`], [`Engine::count_skipped`] |
//! | Count the state in a memory pool | [`Engine::tracked_memory`] |
//! | Ask what a job is, before it has a schema | [`Job::time`], [`Job::keys`], [`Job::is_rolling`], [`Job::label`] |
//! | Tick while waiting for input | [`Timer`] |
//! | Name options as its users do | [`Spelling`], [`Message`] |

pub use crate::job::Label;
pub use crate::message::{Message, Spelling};
pub use crate::timer::Timer;
#[cfg(doc)]
use crate::{Engine, Job, Preparer};
