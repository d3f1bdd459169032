//! The engine of Panewise. Depend on `panewise`, which has its public API.
//!
//! This crate also has [`internal`], which the other crates of Panewise share, and which changes with them.

// `message!` names this crate, from inside it too.
extern crate self as panewise_core;

mod aggregate;
mod batcher;
mod clock;
mod deque;
mod distinct;
pub mod dolphindb;
mod engine;
mod error;
mod expr;
mod formula;
pub mod host;
mod huge;
pub mod internal;
mod job;
mod key;
pub mod live;
mod message;
mod names;
mod nesting;
mod order;
mod plan;
mod pool;
mod prefetch;
mod reader;
mod scratch;
mod sides;
mod size;
mod task;
mod text_order;
mod threads;
mod time;
mod timer;
mod value;
mod watermark;
pub mod window;

pub use engine::{Engine, EngineBuilder, LateRows, Memory, OpenWindow, Output, Prepared, Preparer, Stats};
pub use error::{Error, Result};
pub use expr::{BoxedError, aggregate_fn, call};
pub use job::duration::format_duration;
pub use job::{Job, JobBuilder, JobOption, Metric, OptionKind, OptionValue};
use message::Message;
pub use names::find_column;
use panewise_macros::message;
pub use reader::WindowReader;
pub use watermark::{Watermark, WatermarkReport};
pub use {arrow, datafusion_common, datafusion_expr};
