//! All that decides a refreshed folder's rows and files, besides the input files.

use std::collections::BTreeMap;

use arrow::datatypes::Field;
use arrow::ipc::writer::StreamWriter;
use panewise_core::internal::{self, message};
use twox_hash::XxHash3_128;

use crate::error::refuse;
use crate::input::Listing;
use crate::run::settings::Settings;
use crate::{Overwrite, Result};

/// `settings` with the lateness that a refresh has, unless something in them does not go with one.
pub(super) fn settled(settings: &Settings) -> Result<Settings> {
    let job = settings.job.for_unordered_input()?;
    let has_folders = settings.streams().all(|stream| !stream.has_windows() || settings.has_folder(stream));
    let refusal = match () {
        () if !has_folders || settings.hands_over_windows => {
            message!("--refresh replaces the parts of a folder; give an --output that ends in /")
        }
        () if settings.checkpoint.is_some() => {
            message!("--refresh keeps what it must remember in the output; leave out --checkpoint")
        }
        () if job.time().is_none() => message!("--refresh finds rows by their event time; give --time"),
        () if internal::has_late_rows(&job) => {
            message!("--refresh counts every row, however late; leave out --lateness and --force-trigger")
        }
        () if settings.keeps_late_rows() => message!("--refresh has no late rows; leave out --late-output"),
        () if settings.bad_output.is_some() => {
            message!(
                "--refresh reads only some files, so --bad-output would lack the lines of the others; leave it out"
            )
        }
        () if settings.max_future.is_some() => {
            message!(
                "--refresh does not read a file again as the clock moves on; give --until in place of --max-future"
            )
        }
        () if !settings.flush => {
            message!("--refresh outputs open windows, and puts them right later; leave out --no-flush")
        }
        () if settings.overwrite == Overwrite::Partitions => {
            message!("--refresh keeps the whole folder equal to a full run; give --overwrite without `partitions`")
        }
        () if settings.source.has_reader() => message!("--refresh needs inputs that can be read again; give files"),
        () => return Ok(Settings { job, ..settings.clone() }),
    };
    refuse!("{refusal}")
}

/// A hash of the job, its look-up tables, the options of reading and writing, and Panewise's version.
pub(super) fn digest(settings: &Settings, listing: &Listing) -> Result<String> {
    let mut digest = XxHash3_128::new();
    let layouts: Vec<_> = settings.layouts()?.into_values().collect();
    let writing = (layouts, &settings.compression, settings.raw_text, settings.sort);
    // A table's column that is dropped and added again differs only in its metadata.
    let described =
        |field: &Field| format!("{} {} {:?}", field.name(), field.data_type(), BTreeMap::from_iter(field.metadata()));
    let declared = listing.declared.iter().flatten().map(described);
    let reading = (settings.source.whole_identity(), declared.collect::<Vec<_>>());
    let options = (env!("CARGO_PKG_VERSION"), internal::identity(&settings.job), reading, writing);
    digest.write(format!("{options:?}").as_bytes());
    for name in settings.stages.iter().flat_map(|stage| stage.job.get("lookup")) {
        digest.write(name.as_bytes());
    }
    for rows in internal::tables(&settings.job).into_values().flatten() {
        let mut writer = StreamWriter::try_new(vec![], rows.schema_ref())?;
        writer.write(rows)?;
        digest.write(&writer.into_inner()?);
    }
    Ok(format!("{:032x}", digest.finish_128()))
}
