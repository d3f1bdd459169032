//! Metrics for each key and time window, on Apache Arrow: the same rows, to the bit, whether the
//! input arrives live or is replayed.
//!
//! A [`Job`] says what to compute. An [`Engine`] runs it: record batches go in, and windows come
//! out as they close. The output depends only on the job and the sequence of rows, never on where
//! batches are cut, on the number of threads, or on a restart from a snapshot.
//!
//! ```
//! use std::sync::Arc;
//! use panewise::arrow::array::{ArrayRef, AsArray, Float64Array, RecordBatch, StringArray, TimestampSecondArray};
//! use panewise::arrow::datatypes::Float64Type;
//! use panewise::{Engine, Job};
//!
//! let trades = RecordBatch::try_from_iter([
//!     ("ts", Arc::new(TimestampSecondArray::from(vec![10, 50, 70])) as ArrayRef),
//!     ("sym", Arc::new(StringArray::from(vec!["A", "A", "A"]))),
//!     ("price", Arc::new(Float64Array::from(vec![1.0, 2.0, 9.0]))),
//! ])?;
//! let job = Job::builder().time("ts").key("sym").size("1m").metric("avg(price) as mean").build()?;
//! let mut engine = Engine::new(&job, trades.schema())?;
//!
//! // The row at 70 s closes the first minute; the flush closes the second.
//! let closed = engine.push(&trades)?.into_batch()?;
//! assert_eq!(closed["mean"].as_primitive::<Float64Type>().values(), &[1.5]);
//! assert_eq!(engine.flush()?.into_batch()?.num_rows(), 1);
//! # Ok::<(), panewise::Error>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Turn one stream of batches into another | [`Engine::read`] |
//! | Close windows while a live input is silent | [`live::Driver`] |
//! | Save and resume | [`Engine::snapshot`], [`EngineBuilder::restore`] |
//! | Add an aggregate of your own | [`aggregate_fn`], [`JobBuilder::aggregate_function`] |
//! | Keep DolphinDB's parameters | [`dolphindb::TimeSeriesEngine`] |
//! | Use the parts alone | [`window`], [`Watermark`] |
//! | Build it into a query engine or a cluster | [`host`] |

pub use panewise_core::{BoxedError, aggregate_fn, call, find_column, format_duration};
pub use panewise_core::{Engine, EngineBuilder, LateRows, Memory, OpenWindow, Output, Prepared, Preparer, Stats};
pub use panewise_core::{Error, Result, Watermark, WatermarkReport, WindowReader};
pub use panewise_core::{Job, JobBuilder, JobOption, Metric, OptionKind, OptionValue};
pub use panewise_core::{arrow, datafusion_common, datafusion_expr};
pub use panewise_core::{dolphindb, host, live, window};
