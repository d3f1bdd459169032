//! Tests on files, in one binary so that they link once.
#![allow(clippy::unwrap_used)]

mod binary;
mod checkpoints;
mod dialects;
mod folders;
mod nightly;
mod parts;
mod pipeline;
mod probes;
mod publishing;
mod refresh;
mod remote;
mod spill;
mod text;
mod wide;

use std::path::{Path, PathBuf};

use arrow::array::RecordBatch;
use panewise::Job;
use panewise_io::{Result, Run, Source};
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;

/// Options written `name=value; name=value`.
fn job(text: &str) -> Job {
    let pairs = text.split(';').filter_map(|pair| pair.split_once('='));
    pairs
        .fold(Job::builder().spelling(panewise::host::Spelling::Flags), |job, (name, value)| {
            job.set(name.trim(), value).unwrap()
        })
        .build()
        .unwrap()
}

struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), bytes).unwrap();
        self.path(name)
    }

    /// Runs into a CSV file, and gives its rows joined by `|`.
    fn finish(&self, run: Run) -> Result<String> {
        run.output(self.path("out.csv")).execute().map(|_| rows_of(&self.path("out.csv")))
    }

    fn run(&self, options: &str, source: Source) -> Result<String> {
        self.finish(Run::new(&job(options), source))
    }
}

fn rows_of(path: &Path) -> String {
    std::fs::read_to_string(path).unwrap().lines().skip(1).collect::<Vec<_>>().join("|")
}

/// The rows of the CSV parts below a folder, in order of their names.
fn rows_of_parts(folder: &Path) -> String {
    let entries = walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().map(std::result::Result::unwrap);
    let parts = entries.filter(|entry| entry.file_type().is_file() && entry.path().extension().is_some());
    parts.map(|entry| rows_of(entry.path())).collect::<Vec<_>>().join("|")
}

fn parquet(batch: &RecordBatch, group_rows: usize) -> Vec<u8> {
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(group_rows)).build();
    let mut writer = ArrowWriter::try_new(vec![], batch.schema(), Some(properties)).unwrap();
    writer.write(batch).unwrap();
    writer.into_inner().unwrap()
}

#[track_caller]
fn assert_fails<T>(outcome: Result<T>, words: &[&str]) {
    let message = outcome.err().unwrap_or_else(|| panic!("no error; expected {words:?}")).to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message:?} lacks one of {words:?}");
}
