//! Files in and out of Panewise: readers, writers, the replay pipeline and checkpoints.
//!
//! ```
//! # let folder = tempfile::tempdir()?;
//! # let (trades, bars) = (folder.path().join("trades.csv"), folder.path().join("bars.parquet"));
//! # std::fs::write(&trades, "ts,sym,price\n2024-03-04T09:30:01,A,10.5\n2024-03-04T09:31:02,A,11\n")?;
//! let job = panewise::Job::builder().time("ts").key("sym").size("1m").metric("last(price) as close").build()?;
//! let summary = panewise_io::Run::new(&job, panewise_io::Source::paths([&trades])).output(&bars).execute()?;
//! assert_eq!((summary.stats.rows, summary.stats.windows), (2, 2));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[cfg(feature = "kafka")]
mod brokers;
mod disk;
mod error;
mod faults;
mod input;
mod inspect;
mod layout;
mod output;
mod place;
mod priority;
mod publish;
mod remote;
mod run;
mod threads;

pub use error::{Error, Result};
pub use input::{Batches, Source, parse_type, split_label};
pub use inspect::{Disorder, Inspection, TimeProfile, inspect};
pub use output::{TableText, encode_parquet, printable};
pub use publish::{Overwrite, write_file};
pub use run::{PartitionPosition, Progress, Refreshed, Run, StageTimes, Summary};
