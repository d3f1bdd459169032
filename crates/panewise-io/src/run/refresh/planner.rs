//! From the folders' ledgers and the input's listing to the files to read and the spans to replace.

use std::collections::BTreeMap;
use std::sync::Arc;

use hashbrown::HashSet;
use panewise::Engine;
use panewise::host::Message;
use panewise_core::internal::{self, message};
use rayon::ThreadPool;

use super::changes::Changes;
use super::ledger::{Ledger, Noted};
use super::recipe;
use super::revision::{Revision, Revisions, Watched};
use super::timeline::Timeline;
use crate::error::refuse;
use crate::input::{Dataset, Listing, ReadOptions, Search};
use crate::output::{Ranges, Spans};
use crate::publish::{Folder, LEDGER, random_id};
use crate::run::checkpoint::Times;
use crate::run::inputs::{Inputs, wanted};
use crate::run::paths::Written;
use crate::run::settings::{Settings, Stream};
use crate::{Error, Overwrite, Result};

const SECOND: i128 = 1_000_000_000;

pub(super) enum Outcome<'a> {
    NothingChanged,
    Work(Box<Work<'a>>),
}

pub(super) struct Work<'a> {
    /// The files to read.
    pub inputs: Inputs<'a>,
    pub revisions: Revisions,
    pub timelines: BTreeMap<Stream, Timeline>,
    /// The names of the files that are new or changed, and of those that were changed or removed.
    pub came: Vec<String>,
    pub went: Vec<String>,
    /// Why a folder that has been refreshed before keeps nothing.
    pub cause_of_all: Option<Message>,
}

/// An output as it was found.
struct Taken {
    folder: Folder,
    /// Those that a reader would come to.
    files: Vec<String>,
    /// `None` if nothing can be kept.
    ledger: Option<Ledger>,
}

/// Some files, opened by themselves.
struct Opened<'a> {
    inputs: Inputs<'a>,
    engine: Engine,
    /// As a [`Ledger`] has them.
    columns: Vec<String>,
}

pub(super) struct Planner<'a> {
    settings: &'a Settings,
    pool: Arc<ThreadPool>,
    listing: Listing,
    /// One for each entry of that, without its times.
    files: Vec<Noted>,
    recipe: String,
}

impl<'a> Planner<'a> {
    pub fn new(settings: &'a Settings, pool: Arc<ThreadPool>) -> Result<Self> {
        let written = Written::checked(settings)?;
        let listing = Listing::of(&settings.source, &Search::default())?;
        written.check_against(&listing)?;
        let files = listing.entries.iter().map(Noted::of).collect::<Result<_>>()?;
        Ok(Self { recipe: recipe::digest(settings, &listing)?, settings, pool, listing, files })
    }

    /// Gives `work` the least that will do.
    ///
    /// Some files by themselves can fail where all would not: one may lack a column, or leave the order of its dates
    /// open, and a window that lacks some rows may have a value that cannot be cast. So such a failure is no verdict.
    pub fn with_plan<T>(&self, mut work: impl FnMut(Outcome<'a>) -> Result<T>) -> Result<T> {
        let (outputs, cause) = self.take_outputs()?;
        if outputs.values().all(|output| output.ledger.is_none()) {
            return work(self.plan(outputs, cause)?);
        }
        let cause = match self.plan(outputs, cause).and_then(&mut work) {
            Err(error @ (Error::Engine(_) | Error::Options(_) | Error::Input { .. } | Error::Retyped(_))) => {
                message!("the files that were needed would not do by themselves ({error})")
            }
            outcome => return outcome,
        };
        let (mut outputs, _) = self.take_outputs()?;
        for output in outputs.values_mut() {
            output.ledger = None;
        }
        work(self.plan(outputs, Some(cause))?)
    }

    /// It also tells why one of them can keep nothing, unless that is new.
    fn take_outputs(&self) -> Result<(BTreeMap<Stream, Taken>, Option<Message>)> {
        let mut outputs = BTreeMap::new();
        let mut cause = None;
        for (stream, folder) in self.settings.take_folders()? {
            let mut files = folder.files()?;
            files.sort();
            let ledger = folder.read(LEDGER)?.and_then(|bytes| Ledger::decode(&bytes));
            self.check_owner(&folder, &files, ledger.as_ref())?;
            let ledger = match ledger {
                Some(ledger) if ledger.recipe != self.recipe => {
                    cause =
                        Some(message!("the job, a look-up table, a table's columns or Panewise's version has changed"));
                    None
                }
                Some(ledger) if Changes::between(&ledger.files, &self.files).are_reordered => {
                    cause = Some(message!("the inputs are in another order"));
                    None
                }
                ledger => ledger,
            };
            outputs.insert(stream, Taken { folder, files, ledger });
        }
        Ok((outputs, cause))
    }

    fn check_owner(&self, folder: &Folder, files: &[String], ledger: Option<&Ledger>) -> Result<()> {
        let own: HashSet<_> = ledger.iter().flat_map(|ledger| &ledger.parts).collect();
        let Some(other) = files.iter().find(|name| !own.contains(name)) else { return Ok(()) };
        let name = folder.name();
        match (self.settings.overwrite, ledger) {
            (Overwrite::Nothing, Some(_)) => refuse!(
                "{name} has data that no refresh wrote, such as {other}; move that away, or give --overwrite to remove it"
            ),
            (Overwrite::Nothing, None) => refuse!(
                "{name} has data, such as {other}, and its {LEDGER} is missing, damaged or of a later Panewise; give \
                 --overwrite to compute all of it again, or choose another folder"
            ),
            _ => Ok(()),
        }
    }

    fn plan(&self, outputs: BTreeMap<Stream, Taken>, cause_of_all: Option<Message>) -> Result<Outcome<'a>> {
        let ledgers: Vec<_> = outputs.values().map(|output| output.ledger.as_ref()).collect();
        let known = ledgers.iter().map(|ledger| ledger.map_or(&[][..], |ledger| &ledger.files));
        let changes: Vec<_> = known.map(|known| Changes::between(known, &self.files)).collect();
        let is_whole = |output: &Taken| output.ledger.as_ref().is_some_and(|ledger| output.has_just(&ledger.parts));
        if changes.iter().all(Changes::is_empty) && outputs.values().all(is_whole) {
            return Ok(Outcome::NothingChanged);
        }

        let is_new = |file: usize| changes.iter().any(|changes| changes.untouched[file].is_none());
        let are_new: Vec<_> = (0..self.files.len()).map(is_new).collect();
        let are_surveyed = self.with_a_file_of_each_side(are_new.clone());
        let surveyed = self.open(&are_surveyed, &ledgers)?;
        let files = self.with_times(&surveyed, &are_surveyed, &changes)?;

        let mut are_read = are_surveyed.clone();
        let mut timelines = BTreeMap::new();
        let mut stale = vec![];
        for ((stream, output), changes) in outputs.iter().zip(&changes) {
            let timeline = self.timeline(&surveyed.engine, *stream, output.ledger.as_ref(), &files);
            let spans = output.stale_spans(timeline, changes, &files);
            for (is_read, file) in are_read.iter_mut().zip(&files) {
                *is_read |= file.times.is_some_and(|times| spans.overlaps(&timeline.reached_by(times)));
            }
            timelines.insert(*stream, timeline);
            stale.push(spans);
        }
        let Opened { inputs, columns, .. } =
            if are_read == are_surveyed { surveyed } else { self.open(&are_read, &ledgers)? };

        let came =
            files.iter().zip(are_new).filter(|(_, is_new)| *is_new).map(|(file, _)| file.key.name.clone()).collect();
        let went = changes.iter().take(1).flat_map(|changes| &changes.gone).map(|file| file.key.name.clone()).collect();
        let watched = self.watched(&are_read);
        let mut revisions = Revisions::new();
        for ((stream, Taken { folder, files: found, ledger }), wanted) in outputs.into_iter().zip(stale) {
            let span_seconds = timelines[&stream].span_seconds;
            let mut parts = ledger.map(|ledger| ledger.parts).unwrap_or_default();
            parts.retain(|name| Spans::of_part(name).is_some_and(|span| !wanted.contains(span)));
            let recipe = self.recipe.clone();
            let ledger = Ledger { recipe, columns: columns.clone(), span_seconds, files: files.clone(), parts };
            let spans = Spans { seconds: span_seconds, wanted, run_id: random_id() };
            revisions.insert(stream, Revision::new(folder, spans, ledger, found, watched.clone())?);
        }
        Ok(Outcome::Work(Box::new(Work { inputs, revisions, timelines, came, went, cause_of_all })))
    }

    /// Without one, there would be no columns to bind the job to.
    fn with_a_file_of_each_side(&self, mut are_chosen: Vec<bool>) -> Vec<bool> {
        for is_probe in [false, true] {
            let side: Vec<_> =
                (0..self.files.len()).filter(|file| self.files[*file].key.is_probe == is_probe).collect();
            if let Some(last) = side.last().filter(|_| !side.iter().any(|file| are_chosen[*file])) {
                are_chosen[*last] = true;
            }
        }
        are_chosen
    }

    /// The files that `are_chosen` must have the types that all had. Since types only widen with more files, and the
    /// new files are always among them, all then have those types still.
    fn open(&self, are_chosen: &[bool], ledgers: &[Option<&Ledger>]) -> Result<Opened<'a>> {
        let Self { settings, pool, .. } = self;
        let options = ReadOptions::of_each_side(&settings.source, wanted(settings)?)?;
        let dataset = Dataset::of(self.listing.only(are_chosen), &settings.source, options, &Search::default(), pool)?;
        let inputs = Inputs { settings, dataset: Arc::new(dataset), pool: pool.clone(), can_start_over: false };
        let engine = inputs.checked_engine()?;

        let written = engine.stage_outputs().into_values().map(|(_, schema)| schema);
        let mut columns = vec![];
        for schema in [engine.input_schema()].into_iter().chain(engine.probe_schema()).chain(written) {
            columns.extend(schema.fields().iter().map(|field| format!("{} {}", field.name(), field.data_type())));
        }
        columns.extend(inputs.dataset.with_null_words().iter().map(|name| format!("{name} with NA as null")));
        if let Some(ledger) = ledgers.iter().flatten().find(|ledger| ledger.columns != columns) {
            let mut differing = ledger.columns.iter().zip(&columns).filter(|(before, now)| before != now);
            match differing.next() {
                Some((before, now)) => {
                    refuse!("they have the column {now}, where all had {before}; --type settles that")
                }
                None => refuse!("they have other columns than all had"),
            }
        }
        Ok(Opened { inputs, engine, columns })
    }

    /// All files, each with its times: as they are found now if it was `surveyed`, and otherwise as a ledger has them.
    fn with_times(&self, surveyed: &Opened<'_>, are_surveyed: &[bool], changes: &[Changes<'_>]) -> Result<Vec<Noted>> {
        let tick = i128::from(surveyed.engine.tick_nanos());
        let second =
            |ticks: i64| (i128::from(ticks) * tick).div_euclid(SECOND).clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        let in_seconds = |times: Times| Times { least: second(times.least), greatest: second(times.greatest) };
        let mut found = surveyed.inputs.times(&surveyed.engine)?.into_iter();
        let mut files = self.files.clone();
        for (index, file) in files.iter_mut().enumerate() {
            file.times = match are_surveyed[index] {
                true => found.next().flatten().map(in_seconds),
                false => changes.iter().find_map(|changes| changes.untouched[index]?.times),
            };
        }
        Ok(files)
    }

    fn timeline(&self, engine: &Engine, stream: Stream, ledger: Option<&Ledger>, files: &[Noted]) -> Timeline {
        let stage = if let Stream::Stage(index) = stream { index.into() } else { self.settings.stages.len() - 1 };
        let horizon = internal::horizon(engine, stage);
        match ledger {
            Some(ledger) => Timeline { horizon, span_seconds: ledger.span_seconds },
            None => Timeline::fitting(horizon, files.iter().filter_map(|file| file.times)),
        }
    }

    fn watched(&self, are_read: &[bool]) -> Arc<[Watched]> {
        let read = self.listing.entries.iter().zip(&self.files).zip(are_read).filter(|(_, is_read)| **is_read);
        read.filter_map(|((entry, file), _)| {
            let location = entry.location()?.clone();
            Some(Watched { name: entry.name.clone(), location, fingerprint: file.fingerprint.clone() })
        })
        .collect()
    }
}

impl Taken {
    fn has(&self, part: &String) -> bool {
        self.files.binary_search(part).is_ok()
    }

    fn has_just(&self, parts: &[String]) -> bool {
        parts.len() == self.files.len() && parts.iter().all(|part| self.has(part))
    }

    /// Those that a change reaches, and those that have lost a part.
    fn stale_spans(&self, timeline: Timeline, changes: &Changes<'_>, files: &[Noted]) -> Ranges {
        let Some(ledger) = &self.ledger else { return Ranges::all() };
        let new = files.iter().zip(&changes.untouched).filter(|(_, untouched)| untouched.is_none());
        let changed = new.map(|(file, _)| file).chain(changes.gone.iter().copied());
        let reached = changed.filter_map(|file| Some(timeline.reached_by(file.times?)));
        let lost = ledger.parts.iter().filter(|part| !self.has(part)).filter_map(|part| Spans::of_part(part));
        reached.chain(lost.map(|span| span..=span)).collect()
    }
}
