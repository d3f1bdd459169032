//! `panewise run`.

use std::io::IsTerminal;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use indicatif::ProgressBar;
use panewise_io::{Overwrite, Progress, Result, Run, Source};

use crate::arguments::{Replaced, RunArguments};
use crate::log::{Level, Log};
use crate::progress::Display;
use crate::{allocator, signals};

pub fn configure(arguments: &RunArguments) -> Result<Run> {
    let source = arguments.probes.iter().fold(arguments.input.source(), Source::probes);
    let mut run = Run::new(&arguments.job.build()?, arguments.stream.apply(source));
    let overwrite = match arguments.overwrite {
        None => Overwrite::Nothing,
        Some(None) => Overwrite::Folder,
        Some(Some(Replaced::Partitions)) => Overwrite::Partitions,
        Some(Some(Replaced::All)) => Overwrite::All,
    };
    run = run
        .compression(&arguments.compression)
        .raw_text(arguments.raw_text)
        .sort(arguments.sort)
        .overwrite(overwrite)
        .refresh(arguments.refresh)
        .accept_rewritten(arguments.accept_rewritten)
        .skip_rewritten(arguments.skip_rewritten)
        .no_flush(arguments.no_flush);
    run = arguments.job.file().into_iter().fold(run, Run::also_reads);
    run = arguments.output.iter().fold(run, Run::output);
    for (stage, path) in arguments.job.stage_outputs() {
        run = run.stage_output(stage, path);
    }
    run = arguments.format.iter().fold(run, Run::format);
    run = arguments.late_output.iter().fold(run, Run::late_output);
    run = arguments.bad_output.iter().fold(run, Run::bad_output);
    run = arguments.stats.iter().fold(run, Run::stats);
    run = arguments.partition_by.iter().fold(run, Run::partition_by);
    run = arguments.checkpoint_every.into_iter().fold(run, Run::checkpoint_every);
    run = arguments.max_future.into_iter().fold(run, Run::max_future);
    run = arguments.max_late.into_iter().fold(run, Run::max_late);
    run = arguments.checkpoint.iter().fold(run, Run::checkpoint);
    run = arguments.checkpoint_rows.into_iter().fold(run, Run::checkpoint_rows);
    run = arguments.stream.listen.iter().fold(run, Run::listen);
    run = arguments.threads.into_iter().fold(run, Run::threads);
    run = arguments.batch_size.into_iter().fold(run, Run::batch_size);
    Ok(arguments.memory_limit.into_iter().fold(run, Run::memory_limit))
}

pub fn run(arguments: &RunArguments, log: &Log) -> Result<()> {
    let run = configure(arguments)?;
    allocator::fit(arguments.memory_limit, arguments.threads);
    let is_running = Arc::new(AtomicBool::new(false));
    let stop = signals::stop_flag(&is_running).map_err(panewise::Error::from)?;

    let bar = ProgressBar::hidden();
    let prints_as_it_goes = arguments.output.is_none() && std::io::stdout().is_terminal() && arguments.format.is_some();
    let mut display =
        (std::io::stderr().is_terminal() && !prints_as_it_goes && !log.is_json()).then(|| Display::new(bar.clone()));
    let has_begun = is_running.clone();
    let show = move |progress: Progress| {
        has_begun.store(progress.files_seen.is_none(), Ordering::Relaxed);
        if let Some(display) = &mut display {
            display.show(progress);
        }
    };

    let own_log = log.clone();
    let warn = move |warning: &str| own_log.tell(Level::Warning, warning);
    let outcome = run.stop_flag(stop).on_progress(show).on_warning(warn).execute();
    is_running.store(true, Ordering::Relaxed);
    bar.finish_and_clear();
    let summary = outcome?;
    for note in &summary.notes {
        log.tell(Level::Note, note);
    }
    for warning in &summary.warnings {
        log.tell(Level::Warning, warning);
    }
    Ok(())
}
