//! New files with rows from the times that gone files covered. After a compaction or a reload those are the same rows.

use std::path::Path;
use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use hashbrown::HashMap;
use panewise::{Prepared, Preparer};
use panewise_core::internal::message;

use super::checkpoint::{Missing, Times, Whereabouts};
use super::position::Lines;
use super::settings::Settings;
use crate::input::{Dataset, DeltaTable};
use crate::remote::{self, Address, Bucket};
use crate::{Error, Result};

const MOST_NAMED: usize = 3;

pub(super) struct Rewritten<'a> {
    settings: &'a Settings,
    dataset: &'a Dataset,
    missing: Vec<Missing>,
    /// The times of all of them together.
    span: Option<Times>,
    /// The gone files whose times were found again, and let through or skipped.
    accepted: hashbrown::HashSet<String>,
    buckets: HashMap<String, Arc<dyn Bucket>>,
}

impl<'a> Rewritten<'a> {
    pub fn new(settings: &'a Settings, dataset: &'a Dataset, missing: Vec<Missing>) -> Self {
        let span = missing.iter().fold(None, |span, file| Some(file.times.with(span)));
        Self { settings, dataset, missing, span, accepted: Default::default(), buckets: HashMap::new() }
    }

    pub fn accepted(&self) -> Vec<String> {
        self.accepted.iter().cloned().collect()
    }

    /// Which rows of a batch to keep, if some are to be skipped. It fails on such rows unless told what to do.
    pub fn sift(&mut self, rows: &Prepared, lines: &Lines, preparer: &Preparer) -> Result<Option<BooleanBuffer>> {
        if !lines.times.zip(self.span).is_some_and(|(times, span)| span.overlaps(times)) {
            return Ok(None);
        }
        let mut inputs = lines.origin.inputs(lines.count as usize);
        if let Some(are_rows) = &lines.are_rows {
            inputs = are_rows.set_indices().map(|line| inputs[line]).collect();
        }
        let row_times = preparer.event_times(rows.batch())?;
        let mut all: Vec<_> = row_times.iter().enumerate().filter_map(|(row, time)| Some((time?, row))).collect();
        all.sort_unstable();
        // Appended rows are in no file that was only compacted.
        let unappended: Vec<_> =
            all.iter().copied().filter(|(_, row)| !self.dataset.inputs[inputs[*row]].is_appended).collect();
        let mut are_kept = vec![true; inputs.len()];
        self.mark(&all, |file| file.whereabouts == Whereabouts::Deleted, &inputs, &mut are_kept)?;
        self.mark(&unappended, |file| file.whereabouts != Whereabouts::Deleted, &inputs, &mut are_kept)?;
        Ok((self.settings.skip_rewritten && are_kept.contains(&false)).then(|| are_kept.into()))
    }

    /// Clears in `are_kept` those of the `suspects` that lie in the times of a gone file which `counts`.
    ///
    /// The suspects are times and rows, in order. `inputs` has the input of each row.
    fn mark(
        &mut self,
        suspects: &[(i64, usize)],
        counts: impl Fn(&Missing) -> bool,
        inputs: &[usize],
        are_kept: &mut [bool],
    ) -> Result<()> {
        let (Some(&(least, _)), Some(&(greatest, _))) = (suspects.first(), suspects.last()) else { return Ok(()) };
        let is_near = |file: &Missing| counts(file) && file.times.overlaps(Times { least, greatest });
        let within = |covered: Times| {
            let start = suspects.partition_point(|(time, _)| *time < covered.least);
            start..suspects.partition_point(|(time, _)| *time <= covered.greatest)
        };
        self.look_for(|file| is_near(file) && !within(file.times).is_empty())?;
        let gone = self.missing.iter().filter(|file| is_near(file));
        let mut gone: Vec<_> =
            gone.map(|file| (file, within(file.times))).filter(|(_, rows)| !rows.is_empty()).collect();
        gone.sort_by_key(|(_, rows)| rows.start);
        let Some((_, first)) = gone.first() else { return Ok(()) };
        if !self.settings.accept_rewritten && !self.settings.skip_rewritten {
            let new = &self.dataset.inputs[inputs[suspects[first.start].1]].name;
            return Err(refusal(new, &gone.iter().map(|(file, _)| file.key.as_str()).collect::<Vec<_>>()));
        }
        let mut done = 0;
        for (file, rows) in gone {
            self.accepted.get_or_insert_with(file.key.as_str(), str::to_owned);
            for (_, row) in &suspects[done.clamp(rows.start, rows.end)..rows.end] {
                are_kept[*row] = false;
            }
            done = done.max(rows.end);
        }
        Ok(())
    }

    /// Forgets those of the files that matter which are still where they were, and only left out of this run.
    fn look_for(&mut self, matters: impl Fn(&Missing) -> bool) -> Result<()> {
        for mut file in std::mem::take(&mut self.missing) {
            if file.whereabouts == Whereabouts::Unknown && matters(&file) {
                if self.exists(&file.key).map_err(|error| Error::reading(&file.key, &error))? {
                    continue;
                }
                file.whereabouts = Whereabouts::Gone;
            }
            self.missing.push(file);
        }
        Ok(())
    }

    fn exists(&mut self, name: &str) -> std::io::Result<bool> {
        match Address::of(name) {
            Address::S3 { site, key } => {
                if !self.buckets.contains_key(site) {
                    self.buckets.insert(site.into(), remote::bucket(site)?);
                }
                match self.buckets[site].find(key) {
                    // That is how a policy for one prefix says that an object is not there.
                    Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => Ok(false),
                    found => Ok(found?.is_some()),
                }
            }
            Address::Local => Ok(Path::new(name).exists()),
            // Its signature is not kept, so it cannot be asked for.
            Address::Http | Address::Kafka | Address::Other { .. } => Ok(true),
        }
    }
}

fn refusal(new: &str, gone: &[&str]) -> Error {
    let shown = |key: &&'_ str| {
        let in_table = key.strip_prefix(DeltaTable::SCHEME).and_then(|rest| rest.split_once('/'));
        in_table.map_or(*key, |(_, path)| path).to_owned()
    };
    let mut names: Vec<_> = gone.iter().take(MOST_NAMED).map(shown).collect();
    if gone.len() > MOST_NAMED {
        names.push(format!("{} more", gone.len() - MOST_NAMED));
    }
    Error::advising(
        new,
        message!(
            "it has rows from the times of files that the checkpoint read and that have gone ({}), so after a compaction, \
             an update or a reload they would count twice. Give --accept-rewritten if its rows are new, or \
             --skip-rewritten to skip the rows of those times. To count them as they now are, give --refresh and \
             --overwrite in place of --checkpoint",
            names.join(", ")
        ),
    )
}
