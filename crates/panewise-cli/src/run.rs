//! `panewise run`.

use std::io::IsTerminal;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use panewise_io::{Progress, Result, Run, Source, Summary, write_file};

use crate::arguments::RunArguments;

pub fn configure(arguments: &RunArguments) -> Result<Run> {
    let source = arguments.probes.iter().fold(arguments.input.source(), Source::probes);
    let mut run = Run::new(&arguments.job.build()?, source);
    run = run
        .compression(&arguments.compression)
        .raw_text(arguments.raw_text)
        .sort(arguments.sort)
        .no_flush(arguments.no_flush);
    run = arguments.output.iter().fold(run, Run::output);
    run = arguments.format.iter().fold(run, Run::format);
    run = arguments.late_output.iter().fold(run, Run::late_output);
    run = arguments.bad_output.iter().fold(run, Run::bad_output);
    run = arguments.stats.iter().fold(run, Run::also_writes);
    run = arguments.checkpoint.iter().fold(run, Run::checkpoint);
    run = arguments.checkpoint_rows.into_iter().fold(run, Run::checkpoint_rows);
    run = arguments.threads.into_iter().fold(run, Run::threads);
    run = arguments.batch_size.into_iter().fold(run, Run::batch_size);
    Ok(arguments.memory_limit.into_iter().fold(run, Run::memory_limit))
}

pub fn run(arguments: &RunArguments) -> Result<()> {
    let (stop, is_running, bar) =
        (Arc::new(AtomicBool::new(false)), Arc::new(AtomicBool::new(false)), ProgressBar::hidden());
    let on_interrupt = {
        let (stop, is_running) = (stop.clone(), is_running.clone());
        // A second Ctrl-C, or one while a pipe has yet to give its first row, ends it at once.
        move || {
            if stop.swap(true, Ordering::Relaxed) {
                std::process::exit(130);
            }
            std::thread::sleep(Duration::from_secs(1));
            if !is_running.load(Ordering::Relaxed) {
                std::process::exit(130);
            }
        }
    };
    // It fails only if the host has a handler of its own, which then decides.
    drop(ctrlc::set_handler(on_interrupt));
    let (shown, started) = (bar.clone(), Instant::now());
    let may_show = std::io::stderr().is_terminal();
    let prints_as_it_goes = arguments.output.is_none() && std::io::stdout().is_terminal() && arguments.format.is_some();
    let show = move |progress: Progress| {
        is_running.store(true, Ordering::Relaxed);
        if may_show && !prints_as_it_goes && !progress.is_live && started.elapsed() > Duration::from_millis(300) {
            draw(&shown, progress);
        }
    };
    let outcome = configure(arguments)?.stop_flag(stop).on_progress(show).execute();
    bar.finish_and_clear();
    let summary = outcome?;
    summary.warnings.iter().for_each(|warning| crate::tell("warning", warning));
    arguments.stats.iter().try_for_each(|path| write_file(path, format!("{:#}\n", stats(&summary)).as_bytes()))
}

fn draw(bar: &ProgressBar, progress: Progress) {
    if progress.is_read {
        return bar.finish_and_clear();
    }
    if bar.is_hidden() {
        let template = progress.total_rows.map_or(
            "{spinner} {human_pos} rows, {elapsed}",
            |_| "{wide_bar} {human_pos} of {human_len} rows, {eta} left",
        );
        bar.set_style(ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()));
        bar.set_length(progress.total_rows.unwrap_or(0));
        bar.set_draw_target(ProgressDrawTarget::stderr());
    }
    bar.set_position(progress.rows);
}

fn stats(summary: &Summary) -> serde_json::Value {
    let stats = &summary.stats;
    serde_json::json!({
        "rows": stats.rows,
        "late_rows": stats.late_rows,
        "skipped_rows": stats.skipped_rows,
        "bad_rows": summary.bad_rows,
        "windows": stats.windows,
        "keys_held": stats.keys_held,
        "seconds": summary.elapsed.as_secs_f64(),
        "lateness_needed": stats.lateness_needed.filter(|_| stats.late_rows > 0).map(|needed| panewise::format_duration(needed.as_nanos() as i128)),
    })
}
