//! A job of several stages: which reads which, and what each takes over from its source.

use std::sync::Arc;

use super::key::name_of;
use super::{Job, JobBuilder, Origin, Shape};
use crate::error::refuse;
use crate::names::suggest;
use crate::plan::BOUNDS;
use crate::{Error, Message, Result, message};

/// The source of the stages that read the job's own rows.
const INPUT: &str = "input";
/// Each stage has shards and a plan of its own.
const MOST_STAGES: usize = 100;

/// The input is read once, so all of its stages must agree on these.
const OF_THE_INPUT: &[&str] = &["time", "time_unit", "system_time", "from", "until", "clock_column"];
/// A stage that reads the input has these from the job too, unless it states its own.
const DEFAULTS: &[&str] = &[
    "tz",
    "ambiguous",
    "clock",
    "lateness",
    "late_rule",
    "force_trigger",
    "where",
    "dedupe",
    "dedupe_for",
    "lookup",
    "on",
    "key",
];
const OF_CLOCKS: &[&str] =
    &["system_time", "clock", "lateness", "late_rule", "force_trigger", "emit_early", "clock_column"];

/// Where a stage says that it stands among the others.
#[derive(Clone, Debug, Default)]
pub(super) struct Place {
    pub name: Option<String>,
    pub source: Option<String>,
    pub has_output: bool,
}

#[derive(Debug)]
pub(super) struct Graph {
    stated: JobBuilder,
    stages: Vec<Node>,
}

impl Graph {
    pub fn stated(&self) -> &JobBuilder {
        &self.stated
    }
}

/// One stage of a job.
#[derive(Clone, Debug)]
pub(crate) struct Node {
    /// Its own name, or else its number from 1.
    pub name: String,
    /// The earlier stage that it reads; `None` for the input.
    pub source: Option<usize>,
    pub has_output: bool,
    /// The stage by itself. After another, its time and keys are only as exact as they can be without a schema.
    pub job: Job,
    /// Its options, without those that it takes over from an earlier stage.
    own: JobBuilder,
}

/// What a later stage knows of the rows of its source.
pub(crate) struct Earlier {
    /// The column that is a rolling stage's time; `None` where there are bounds.
    pub time: Option<String>,
    pub keys: Vec<String>,
    pub is_closed_right: bool,
}

impl Earlier {
    fn of(job: &Job) -> Self {
        Self {
            time: job.is_rolling().then(|| name_of(job.time().unwrap_or("time"))),
            keys: job.keys().iter().map(|key| name_of(key)).collect(),
            is_closed_right: job.stage.grid().is_some_and(|grid| grid.closed_right),
        }
    }
}

impl Node {
    /// The stage as it reads the rows of `earlier`, with the `lateness` that their order calls for.
    pub fn after(&self, earlier: &Earlier, lateness: &str) -> Result<Job> {
        after(self.own.clone(), earlier, lateness)
    }
}

fn after(mut stage: JobBuilder, earlier: &Earlier, lateness: &str) -> Result<Job> {
    if let Some(option) = OF_CLOCKS.iter().find(|option| stage.states(option)) {
        refuse!(
            "{} is for a stage that reads the input: a later one has no late rows, and closes its windows as the one before \
             does; give it to the first stage",
            Message::option(option)
        );
    }
    let [start, end] = BOUNDS;
    // A rolling window must not see a bar before that has ended.
    let bound = if stage.states("rolling") || earlier.is_closed_right { end } else { start };
    if !stage.states("time") {
        stage = stage.time(earlier.time.as_deref().unwrap_or(bound));
    }
    if !stage.states("key") && !stage.has_no_key() {
        stage = stage.set_all("key", &earlier.keys)?;
    }
    if earlier.is_closed_right && stage.states("size") && !stage.states("closed") {
        stage = stage.closed("right");
    }
    Job::parse(stage.lateness(lateness))
}

/// `error`, which is of the stage called `name`.
pub(crate) fn in_stage(error: Error, name: &str) -> Error {
    error.after(&message!("stage {name}"))
}

impl JobBuilder {
    fn states(&self, option: &str) -> bool {
        self.values.contains_key(option)
    }

    fn has_no_key(&self) -> bool {
        self.values.get("no_key").into_iter().flatten().any(|value| value.trim().eq_ignore_ascii_case("true"))
    }

    /// Whether it is no stage, and only holds what those that read the input share.
    fn has_only_defaults(&self) -> bool {
        let is_shared = |option: &&str| OF_THE_INPUT.contains(option) || DEFAULTS.contains(option);
        self.metrics.is_empty() && self.values.keys().all(is_shared)
    }

    /// Gives this stage, which reads the input, the options of `job` that it does not state.
    fn take_defaults(&mut self, job: &Self) {
        if !self.states("where") && self.filter.is_none() {
            self.filter = job.filter.clone();
        }
        let own = self.clone();
        let is_replaced = |option: &str| match option {
            "key" if own.has_no_key() => true,
            "where" if own.filter.is_some() => true,
            "on" if own.states("lookup") => true,
            "dedupe_for" if own.states("dedupe") => true,
            _ => own.states(option),
        };
        for option in OF_THE_INPUT.iter().chain(DEFAULTS).filter(|option| !is_replaced(option)) {
            self.values.extend(job.values.get(option).map(|values| (*option, values.clone())));
        }
    }

    /// Gives this stage what is known to all of `job`'s.
    fn take_surroundings(&mut self, job: &Self) {
        self.functions.scalars.extend(job.functions.scalars.iter().cloned());
        self.functions.aggregates.extend(job.functions.aggregates.iter().cloned());
        self.functions.dialect = job.functions.dialect;
        self.spelling = job.spelling;
        self.stated_text = job.stated_text.clone();
        for (name, rows) in &job.tables {
            self.tables.entry(name.clone()).or_insert_with(|| rows.clone());
        }
    }
}

/// Adds the stage `own` of `job` to those before it.
fn add_stage(stages: &mut Vec<Node>, mut own: JobBuilder, job: &JobBuilder, name: String) -> Result<()> {
    let names: Vec<_> = stages.iter().map(|stage| stage.name.as_str()).chain([INPUT]).collect();
    if names.contains(&&*name) {
        refuse!("that name is taken; give it another");
    }
    let source = match own.place.source.as_deref() {
        None => stages.len().checked_sub(1),
        Some(INPUT) => None,
        Some(source) => match names.iter().position(|name| *name == source) {
            None => refuse!("its source {source:?} is no earlier stage; {}", suggest("source", &names, source)),
            found => found,
        },
    };
    own.take_surroundings(job);
    let parsed = match source.map(|source| &stages[source]) {
        None => {
            own.take_defaults(job);
            Job::parse(own.clone())?
        }
        Some(source) if source.job.stage.update().is_some() => refuse!(
            "stage {} has --update, and a later stage would count each of its reports; give --update to the last stage",
            source.name
        ),
        Some(source) => after(own.clone(), &Earlier::of(&source.job), "unbounded")?,
    };
    if let (None, Some(first)) = (source, stages.first())
        && let Some(option) = OF_THE_INPUT.iter().find(|option| parsed.get(option) != first.job.get(option))
    {
        refuse!(
            "the input is read once, so all of its stages have one {}; state it for the job",
            Message::option(option)
        );
    }
    stages.push(Node { name, source, has_output: own.place.has_output, job: parsed, own });
    Ok(())
}

impl Job {
    pub(super) fn of_stages(stated: JobBuilder) -> Result<Self> {
        if stated.later.is_empty() {
            return Self::parse(stated);
        }
        if stated.later.len() >= MOST_STAGES {
            refuse!("a job has at most {MOST_STAGES} stages; divide it into several runs");
        }
        let first = (!stated.has_only_defaults()).then(|| JobBuilder { later: vec![], ..stated.clone() });
        let mut stages = vec![];
        for (number, own) in (1..).zip(first.into_iter().chain(stated.later.iter().cloned())) {
            let name = own.place.name.clone().unwrap_or_else(|| format!("{number}"));
            add_stage(&mut stages, own, &stated, name.clone()).map_err(|error| in_stage(error, &name))?;
        }
        let last = stages.len() - 1;
        stages[last].has_output = true;
        for (index, stage) in stages.iter().enumerate() {
            if !stage.has_output && stages.iter().all(|later| later.source != Some(index)) {
                refuse!("stage {}: no stage reads it, and it has no output; give it one, or leave it out", stage.name);
            }
        }
        let first = stages[0].job.clone();
        Ok(Self { graph: Some(Arc::new(Graph { stated, stages })), ..first })
    }

    /// Whether it has one stage, and no metric that spans keys.
    pub fn is_plain(&self) -> bool {
        self.each_stage().count() == 1 && self.stage.over.is_none()
    }

    /// Why a share of the first stage's keys cannot be run apart from the others, if it cannot.
    pub(crate) fn spanning_keys(&self) -> Option<Message> {
        let stages = self.stages();
        // What each stage's output calls the keys of the first.
        let shared: Vec<_> = self.keys().iter().map(|key| name_of(key).to_lowercase()).collect();
        for stage in stages.iter().filter(|_| !shared.is_empty()) {
            let name = &stage.name;
            if let Some(step) = stage.job.stage.over.as_ref().and_then(|over| over.steps.first()) {
                return Some(message!("{} has over (…), which needs all keys", step.place.clone()));
            }
            if stage.source.is_none() {
                continue;
            }
            let keeps =
                |key: &String| stage.job.keys().iter().any(|own| own.trim().trim_matches('"').to_lowercase() == *key);
            if !shared.iter().all(keeps) {
                return Some(message!("stage {name} puts the rows of several keys together"));
            }
            if stage.job.stage.grid().is_some_and(|grid| matches!(grid.origin, Origin::FirstRow { .. })) {
                return Some(message!("the --origin of stage {name} is the first row of all keys"));
            }
        }
        None
    }

    /// All stages in order. The first reads the input, and the last has the job's output.
    pub(crate) fn stages(&self) -> Vec<Node> {
        let own = self.stated.clone();
        let first = Node { name: "1".into(), source: None, has_output: true, job: self.clone(), own };
        let Some(graph) = &self.graph else { return vec![first] };
        let mut stages = graph.stages.clone();
        // The job may have been changed since it was parsed, to be for one side.
        stages[0].job = Self { graph: None, ..first.job };
        stages
    }

    /// Each stage by itself. In a later one, the time and the keys are named as they were stated for its source.
    pub(crate) fn each_stage(&self) -> impl Iterator<Item = &Self> {
        let others = self.graph.iter().flat_map(|graph| &graph.stages[1..]);
        [self].into_iter().chain(others.map(|stage| &stage.job))
    }

    /// The stages that read the input.
    pub(crate) fn reading_input(&self) -> impl Iterator<Item = &Self> {
        let others = self.graph.iter().flat_map(|graph| &graph.stages[1..]).filter(|stage| stage.source.is_none());
        [self].into_iter().chain(others.map(|stage| &stage.job))
    }

    /// A job with no options yet, whose expressions are read as this one's are.
    pub(crate) fn with_same_rules(&self) -> JobBuilder {
        let mut builder = JobBuilder::default();
        builder.take_surroundings(&self.stated);
        for option in ["tz", "ambiguous"] {
            builder.values.extend(self.stated.values.get(option).map(|values| (option, values.clone())));
        }
        builder
    }

    /// Whether a row is answered from its place among the others, and not from its time alone.
    pub(crate) fn goes_by_rows(&self) -> bool {
        !self.stage.fill().is_empty() || self.stage.update().is_some() || matches!(self.stage.shape, Shape::Bars { .. })
    }
}
