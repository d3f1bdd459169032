//! The stages of a running job, and the passing of rows from each to those that read it.
//!
//! Rows move only as the output is taken. Later stages go first, so that little waits between two. A stage is told its
//! source's frontier, or that its input has ended, only when it has taken in all that the source has given.

use std::collections::VecDeque;
use std::io::Write;

use arrow_array::RecordBatch;

use super::heartbeat::Emitted;
use super::late::Verdict;
use super::memory::Memory;
use super::slicer::Sliced;
use super::snapshot::Leeway;
use super::stage::Stage;
use super::stats::Stats;
use super::windowing::Windowing;
use crate::job::stages::in_stage;
use crate::{Error, Result, message};

/// Where a method takes `now`, that is the wall time in milliseconds.
pub(super) struct Graph {
    /// There is at least one. The first reads the input, and each comes after its source.
    stages: Vec<Stage>,
    /// Output that has not been taken, with the index of its stage.
    ready: VecDeque<(usize, RecordBatch)>,
    has_failed: bool,
}

impl Graph {
    pub fn new(stages: Vec<Stage>) -> Self {
        Self { stages, ready: VecDeque::new(), has_failed: false }
    }

    pub fn stages(&self) -> &[Stage] {
        &self.stages
    }

    pub fn first(&self) -> &Windowing {
        self.stages[0].windowing()
    }

    pub fn first_mut(&mut self) -> &mut Windowing {
        self.stages[0].windowing_mut()
    }

    pub fn last(&self) -> &Stage {
        &self.stages[self.stages.len() - 1]
    }

    /// Whether its output is the windows of each key, straight from the input.
    pub fn is_plain(&self) -> bool {
        self.stages.len() == 1 && !self.last().spans_keys()
    }

    fn named(&self, index: usize, error: Error) -> Error {
        let stage = &self.stages[index];
        let error = stage.plan().spelled(error);
        if self.stages.len() > 1 { in_stage(error, &stage.outline().name) } else { error }
    }

    /// Has the stage at `index` do `work`. A failure is one of all stages, and for good.
    fn on_stage<T>(&mut self, index: usize, work: impl FnOnce(&mut Stage) -> Result<T>) -> Result<T> {
        let own = self.stages[index].windowing().executor().tracked_memory();
        let elsewhere = self.tracked_memory() - own;
        self.stages[index].windowing_mut().executor_mut().set_memory_elsewhere(elsewhere);
        let error = match work(&mut self.stages[index]) {
            Ok(done) => return Ok(done),
            Err(error) => self.named(index, error),
        };
        self.has_failed = true;
        for stage in &mut self.stages {
            stage.windowing_mut().executor_mut().fail(&error);
        }
        Err(error)
    }

    /// Has each stage that `is_chosen` do `work`.
    pub fn on_each(
        &mut self,
        is_chosen: impl Fn(&Stage) -> bool,
        mut work: impl FnMut(&mut Windowing) -> Result<()>,
    ) -> Result<()> {
        self.first().executor().check_running()?;
        for index in 0..self.stages.len() {
            if is_chosen(&self.stages[index]) {
                self.on_stage(index, |stage| work(stage.windowing_mut()))?;
            }
        }
        Ok(())
    }

    /// Has each stage that reads the input do `work`.
    pub fn on_readers(&mut self, work: impl FnMut(&mut Windowing) -> Result<()>) -> Result<()> {
        self.on_each(|stage| stage.outline().link.is_none(), work)
    }

    /// The same for what cannot fail, whatever state they are in.
    pub fn readers_mut(&mut self) -> impl Iterator<Item = &mut Windowing> {
        self.stages.iter_mut().filter(|stage| stage.outline().link.is_none()).map(Stage::windowing_mut)
    }

    /// Takes in batches, each of which has been sliced for every stage that reads the input. It gives the rows that are
    /// late in any, in order.
    pub fn push(&mut self, batches: Vec<Vec<Sliced>>, now: i64) -> Result<Vec<Verdict>> {
        let mut batches: Vec<_> = batches.into_iter().map(Vec::into_iter).collect();
        let mut verdicts = vec![];
        self.on_readers(|reader| {
            let late = reader.push(batches.iter_mut().filter_map(Iterator::next).collect(), now)?;
            verdicts.extend(late.into_iter().map(|late| Verdict { plan: reader.plan().clone(), late }));
            Ok(())
        })?;
        verdicts.sort_by_key(|verdict| (verdict.late.row, !verdict.is_refusal()));
        verdicts.dedup_by_key(|verdict| verdict.late.row);
        Ok(verdicts)
    }

    /// The next output of the last stage. That of the others is left for [`next_of_any`](Self::next_of_any).
    pub fn next_of_last(&mut self, now: i64) -> Result<Option<RecordBatch>> {
        let last = self.stages.len() - 1;
        let mut searched = 0;
        loop {
            if let Some(place) = self.ready.range(searched..).position(|(stage, _)| *stage == last) {
                return Ok(self.ready.remove(searched + place).map(|(_, batch)| batch));
            }
            searched = self.ready.len();
            if !self.advance(now)? {
                return Ok(None);
            }
        }
    }

    pub fn next_of_any(&mut self, now: i64) -> Result<Option<(usize, RecordBatch)>> {
        while self.ready.is_empty() && self.advance(now)? {}
        Ok(self.ready.pop_front())
    }

    /// Does the next piece of work. False if there is none.
    fn advance(&mut self, now: i64) -> Result<bool> {
        if self.has_failed {
            return Ok(false);
        }
        for index in (0..self.stages.len()).rev() {
            if let Some(rows) = self.on_stage(index, Stage::next_rows)? {
                self.hand_on(index, rows)?;
                return Ok(true);
            }
            if self.stages[index].has_received_enough() {
                self.on_stage(index, |stage| stage.take_in(now))?;
                return Ok(true);
            }
        }
        for index in 0..self.stages.len() {
            if self.catch_up(index, now)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Gives rows of the stage at `source` to the output and to the stages that read it.
    fn hand_on(&mut self, source: usize, rows: Emitted) -> Result<()> {
        let outline = self.stages[source].outline();
        let links = || self.stages.iter().filter_map(|stage| stage.outline().link).filter(|link| link.source == source);
        let are_wanted = outline.has_output || links().any(|link| !link.takes_heartbeats);
        let windows = are_wanted.then(|| rows.windows(&outline.output)).transpose()?;
        let windows = windows.filter(|windows| windows.num_rows() > 0);
        if outline.has_output {
            self.ready.extend(windows.clone().map(|windows| (source, windows)));
        }
        for stage in &mut self.stages {
            let Some(link) = stage.outline().link.filter(|link| link.source == source) else { continue };
            if link.takes_heartbeats {
                stage.receive(rows.clone());
            } else if let Some(batch) = windows.clone() {
                stage.receive(Emitted { batch, are_heartbeats: None });
            }
        }
        Ok(())
    }

    /// Brings a stage nearer to its source, which has given all that it can. False if it is there.
    fn catch_up(&mut self, index: usize, now: i64) -> Result<bool> {
        let stage = &self.stages[index];
        let Some(link) = stage.outline().link.filter(|_| !stage.is_flushed()) else { return Ok(false) };
        if stage.has_received() {
            self.on_stage(index, |stage| stage.take_in(now))?;
            return Ok(true);
        }
        if self.stages[link.source].is_flushed() {
            self.on_stage(index, |stage| stage.windowing_mut().flush(now))?;
            return Ok(true);
        }
        match self.stages[link.source].windowing_mut().frontier() {
            Some(frontier) => self.on_stage(index, |stage| stage.follow(frontier, now)),
            None => Ok(false),
        }
    }

    pub fn stats(&self) -> Stats {
        if let [only] = &self.stages[..] {
            return only.stats();
        }
        let mut all: Vec<(String, Stats)> = vec![];
        for stage in &self.stages {
            let mut stats = stage.stats();
            if let Some(link) = stage.outline().link {
                stats.rows = all[link.source].1.windows;
            }
            all.push((stage.outline().name.clone(), stats));
        }
        Stats::of_stages(all)
    }

    pub fn memory(&self) -> Memory {
        let mut all = Memory::default();
        for Memory { keys, metrics } in self.stages.iter().map(Stage::memory) {
            all.keys += keys;
            all.metrics.extend(metrics);
        }
        all
    }

    pub fn tracked_memory(&self) -> usize {
        self.stages.iter().map(Stage::tracked_memory).sum()
    }

    pub fn save(&mut self, sink: impl Write, now: i64) -> Result<()> {
        self.first().executor().check_running()?;
        if self.first().executor().is_behind() {
            self.push(vec![], now)?;
        }
        while self.ready.is_empty() && self.advance(now)? {}
        if !self.ready.is_empty() {
            return Err(Error::Unusable(
                "closed windows are waiting, and a snapshot would lose them; take the output first".into(),
            ));
        }
        let mut later = vec![];
        for stage in &mut self.stages[1..] {
            let mut bytes = vec![];
            stage.save(vec![], &mut bytes)?;
            later.push(bytes);
        }
        self.stages[0].save(later.iter().map(Vec::as_slice).collect(), sink)
    }

    pub fn load(&mut self, snapshot: &[u8], takes_changes: bool, now: i64) -> Result<()> {
        let sources: Vec<_> = self.stages.iter().filter_map(|stage| Some(stage.outline().link?.source)).collect();
        let leeway = |index: usize| match takes_changes {
            false => Leeway::None,
            true if sources.contains(&index) => Leeway::Read,
            true => Leeway::Unread,
        };
        let later = self.on_stage(0, |stage| stage.load(snapshot, leeway(0), now))?;
        if later.len() + 1 != self.stages.len() {
            return Err(Error::Snapshot(message!(
                "the snapshot is of another job: it had {} stages, and now has {}; restore the old job, or start afresh",
                later.len() + 1,
                self.stages.len()
            )));
        }
        for (index, snapshot) in (1..).zip(later) {
            self.on_stage(index, |stage| stage.load(snapshot, leeway(index), now))?;
        }
        Ok(())
    }
}
