//! One seed picks a store, some runs, and for each the step at which it fails, crashes, or is met by a second run.
//!
//! The oracle knows a folder as a map from names to contents, and a run as one change of that map. At every step, a
//! folder that does not say that it is in the middle of a commit must be what some of the runs so far would have
//! made of it, one after another: all that succeeded, and any that failed after their parts were staged.
//!
//! A lease here runs out at once, so in a bucket a second run always takes the folder from under the first.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fs, io};

use fastrand::Rng;
use walkdir::WalkDir;

use super::bucket::BucketFolder;
use super::disk::Disk;
use super::lease::Timing;
use super::memory::{Client, Objects};
use super::store::Store;
use super::{Commit, Folder, Policy, Replacing, folder_mid_commit, is_mid_commit_on_disk};
use crate::faults::Faults;
use crate::{Error, Result};

const IMPATIENT: Timing = Timing { renewal: Duration::ZERO, missed_renewals: 0 };

type Files = BTreeMap<String, String>;

#[derive(Clone)]
enum Home {
    Disk(PathBuf),
    Bucket(Objects),
}

impl Home {
    fn take(&self, steps: Faults, requests: Faults) -> Result<Folder> {
        let store: io::Result<Box<dyn Store>> = match self {
            Self::Disk(root) => Disk::take(&root.join("out")).map(|disk| Box::new(disk) as _),
            Self::Bucket(objects) => {
                let client = Arc::new(Client { objects: objects.clone(), faults: requests });
                BucketFolder::take(client, "s3://bucket", "out", IMPATIENT).map(|folder| Box::new(folder) as _)
            }
        };
        Folder::on(store.map_err(|error| Error::output("out/", error))?, "out/".into(), steps)
    }

    /// All files, the hidden ones in and beside the folder too.
    fn everything(&self) -> Files {
        match self {
            Self::Disk(root) => {
                let files = WalkDir::new(root).into_iter().flatten().filter(|entry| entry.file_type().is_file());
                let name = |path: &Path| path.strip_prefix(root).unwrap().display().to_string();
                files.map(|file| (name(file.path()), fs::read_to_string(file.path()).unwrap())).collect()
            }
            Self::Bucket(objects) => {
                let objects = objects.lock().unwrap();
                objects.iter().map(|(key, bytes)| (key.clone(), String::from_utf8_lossy(bytes).into())).collect()
            }
        }
    }

    /// What a reader sees, unless it is told that a commit is under way.
    fn seen(&self) -> Option<Files> {
        let is_mid_commit = match self {
            Self::Disk(root) => is_mid_commit_on_disk(&root.join("out")),
            Self::Bucket(objects) => {
                let client = Client { objects: objects.clone(), faults: Faults::default() };
                folder_mid_commit(&client, "out/.panewise/lock").unwrap().is_some()
            }
        };
        let visible = |(name, rows): (String, String)| {
            Some((name.strip_prefix("out/").filter(|name| !name.starts_with('.'))?.to_owned(), rows))
        };
        (!is_mid_commit).then(|| self.everything().into_iter().filter_map(visible).collect())
    }
}

#[derive(Clone)]
struct Publisher {
    parts: Files,
    policy: Policy,
}

fn partition(name: &str) -> &str {
    name.split_once('/').unwrap().0
}

impl Publisher {
    /// The parts of a checkpoint's commit have names of their own. Those of other runs share theirs.
    fn random(rng: &mut Rng, number: u64) -> Self {
        let replacings =
            [Replacing::Nothing, Replacing::Partitions, Replacing::OnlyPartitions, Replacing::All, Replacing::All];
        let replacing = rng.choice(replacings).unwrap();
        let own = (rng.u8(..3) == 0).then(|| Commit { number, checkpoint_id: "own".into() });
        let part = |index: usize| {
            let stem = own.as_ref().map_or(format!("part-{index}"), |own| own.stem_of_part(index));
            (format!("day={}/{stem}.csv", rng.u8(..3)), format!("the rows of part {index} of run {number}"))
        };
        let count = 1 + (number as usize * 7 + replacing as usize) % 4;
        Self { parts: (0..count).map(part).collect(), policy: Policy { replacing, own } }
    }

    /// What this run makes of a folder. `None` if it must be refused.
    fn applied_to(&self, before: &Files) -> Option<Files> {
        let mut after = Files::new();
        for (name, rows) in before {
            let commit =
                name.strip_suffix("-own.csv").map(|name| name.split('-').nth(1).unwrap().parse::<u64>().unwrap());
            let is_own = commit.zip(self.policy.own.as_ref()).is_some_and(|(commit, own)| commit <= own.number);
            let is_written = self.parts.keys().any(|part| partition(part) == partition(name));
            match (self.policy.replacing, is_written) {
                _ if is_own => drop(after.insert(name.clone(), rows.clone())),
                (Replacing::Nothing | Replacing::NothingMore, _) | (Replacing::OnlyPartitions, false) => return None,
                (Replacing::Partitions, false) => drop(after.insert(name.clone(), rows.clone())),
                _ => {}
            }
        }
        after.extend(self.parts.clone());
        Some(after)
    }

    /// Sets `is_staged` once its commit may happen.
    fn publish(&self, home: &Home, steps: Faults, requests: Faults, is_staged: &AtomicBool) -> Result<()> {
        let written = tempfile::tempdir().unwrap();
        for (name, rows) in &self.parts {
            fs::create_dir_all(written.path().join(partition(name))).unwrap();
            fs::write(written.path().join(name), rows).unwrap();
        }
        let mut folder = home.take(steps, requests)?;
        let plan = folder.plan(written.path(), Some(&self.policy))?;
        folder.stage(plan)?;
        is_staged.store(true, Relaxed);
        folder.commit()
    }
}

#[derive(Clone, Copy)]
enum Fault {
    None,
    /// One step fails, and those after it work.
    Failure(u32),
    /// No step works from this one on, so nothing is tidied.
    Crash(u32),
}

impl Fault {
    fn random(rng: &mut Rng, steps: u32) -> Self {
        let step = rng.u32(..steps);
        rng.choice([Self::None, Self::Failure(step), Self::Crash(step)]).unwrap()
    }

    /// A hook that counts the steps, and fails those that it should.
    fn hook(self) -> impl Fn() -> io::Result<()> + Send + Sync + Clone {
        let steps = Arc::new(AtomicU32::new(0));
        move || match (self, steps.fetch_add(1, Relaxed)) {
            (Self::Failure(at), step) if step == at => Err(io::Error::other("a failure")),
            (Self::Crash(at), step) if step >= at => Err(io::Error::other("a crash")),
            _ => Ok(()),
        }
    }
}

/// A run, and what is known of it.
struct Attempt {
    run: Publisher,
    fault: Fault,
    is_staged: AtomicBool,
    has_succeeded: AtomicBool,
}

impl Attempt {
    /// `before_step` is called before each step of the protocol.
    fn make(&self, home: &Home, before_step: impl Fn() + Send + Sync + 'static) -> Result<()> {
        let requests = self.fault.hook();
        let fail = requests.clone();
        let steps = move || {
            before_step();
            fail()
        };
        self.run.publish(home, Faults(Some(Arc::new(steps))), Faults(Some(Arc::new(requests))), &self.is_staged)?;
        self.has_succeeded.store(true, Relaxed);
        Ok(())
    }
}

/// Two runs, of which the second may begin and end at any step of the first, or not at all.
struct Round {
    seed: u64,
    home: Home,
    /// What the folder may be, once all that earlier runs committed is applied.
    before: Vec<Files>,
    attempts: [Attempt; 2],
}

impl Round {
    fn allowed(&self) -> Vec<Files> {
        let mut allowed = vec![];
        for order in [&[][..], &[0], &[1], &[0, 1], &[1, 0]] {
            let fits = |(index, attempt): (usize, &Attempt)| match order.contains(&index) {
                true => attempt.is_staged.load(Relaxed),
                false => !attempt.has_succeeded.load(Relaxed),
            };
            if self.attempts.iter().enumerate().all(fits) {
                let apply = |files: Files, &index: &usize| self.attempts[index].run.applied_to(&files);
                allowed.extend(self.before.iter().filter_map(|before| order.iter().try_fold(before.clone(), apply)));
            }
        }
        allowed
    }

    fn check(&self) {
        let seen = self.home.seen();
        assert!(
            seen.as_ref().is_none_or(|seen| self.allowed().contains(seen)),
            "seed {}: a reader sees {seen:?}",
            self.seed
        );
    }

    /// It gives the outcome of the first run, and of the second if that began.
    fn play(self: &Arc<Self>, meeting: u32) -> Vec<Result<()>> {
        let outcomes = Arc::new(Mutex::new(vec![]));
        let (round, second) = (self.clone(), outcomes.clone());
        let steps = AtomicU32::new(0);
        let first = self.attempts[0].make(&self.home, move || {
            round.check();
            if steps.fetch_add(1, Relaxed) == meeting {
                let inner = round.clone();
                second.lock().unwrap().push(round.attempts[1].make(&round.home, move || inner.check()));
                round.check();
            }
        });
        self.check();
        let mut outcomes = std::mem::take(&mut *outcomes.lock().unwrap());
        outcomes.insert(0, first);
        outcomes
    }
}

/// How often each thing happened, so that the test cannot pass by doing nothing.
#[derive(Debug, Default)]
struct Counts {
    published: u64,
    busy: u64,
    refused: u64,
    failed: u64,
    left_mid_commit: u64,
}

fn simulate(seed: u64, counts: &mut Counts) {
    let rng = &mut Rng::with_seed(seed);
    let root = tempfile::tempdir().unwrap();
    let (home, steps) = match rng.u8(..3) {
        0 => (Home::Disk(root.path().into()), 18),
        _ => (Home::Bucket(Objects::default()), 70),
    };
    let mut before = vec![Files::new()];
    for number in 0..rng.u64(2..7) {
        let attempts = [2 * number, 2 * number + 1].map(|number| Attempt {
            run: Publisher::random(rng, number),
            fault: Fault::random(rng, steps),
            is_staged: AtomicBool::new(false),
            has_succeeded: AtomicBool::new(false),
        });
        let round = Arc::new(Round { seed, home: home.clone(), before, attempts });
        let outcomes = round.play(rng.u32(..24));
        if let (Fault::None, [Err(error)]) = (round.attempts[0].fault, &outcomes[..]) {
            let must_refuse = round.before.iter().any(|before| round.attempts[0].run.applied_to(before).is_none());
            assert!(error.is_usage() && must_refuse, "seed {seed}: a run alone failed: {error}");
        }
        for outcome in outcomes {
            match outcome {
                Ok(()) => counts.published += 1,
                Err(Error::Busy(_)) => counts.busy += 1,
                Err(Error::Options(_)) => counts.refused += 1,
                Err(_) => counts.failed += 1,
            }
        }
        counts.left_mid_commit += u64::from(home.seen().is_none());
        before = round.allowed();
        before.sort();
        before.dedup();
    }
    drop(home.take(Faults::default(), Faults::default()).unwrap());
    let seen = home.seen().unwrap();
    assert!(before.contains(&seen), "seed {seed}: the next run leaves {seen:?}");
    assert_eq!(home.everything().len(), seen.len(), "seed {seed}: something is left behind");
}

#[test]
fn a_reader_sees_the_old_output_or_the_new() {
    let histories = std::env::var("PANEWISE_CASES").map_or(200, |cases| cases.parse().unwrap());
    let mut counts = Counts::default();
    // On one thread, requests that are made side by side come in one order.
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    pool.install(|| (0..histories).for_each(|seed| simulate(seed, &mut counts)));
    let Counts { published, busy, refused, failed, left_mid_commit } = counts;
    println!("{counts:?}");
    assert!(
        [published, busy, refused, failed, left_mid_commit].iter().all(|count| *count > histories / 10),
        "{counts:?}"
    );
}
