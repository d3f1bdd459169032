//! The output so far, kept beside the checkpoints. A Parquet file cannot be picked up half-way,
//! so a resumed run writes its output anew from this, and gets the same rows.

use std::fs::{File, OpenOptions};
use std::io::{self, BufReader, Read, Seek, Write};
use std::path::Path;

use arrow::array::RecordBatch;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use panewise_core::internal::compacted_batch;

use crate::output::io_error;
use crate::run::settings::Stream;

/// Each record is its stream, its length, its checksum, and one batch as an Arrow IPC stream.
pub(super) struct Spool {
    file: File,
    length: u64,
    record: Vec<u8>,
}

const HEADER: usize = 1 + 8 + 4;

fn damaged() -> io::Error {
    io::Error::other("the output saved with the checkpoint is damaged; remove the folder to start again")
}

impl Spool {
    /// Keeps the first `length` bytes: the rest came after the checkpoint.
    pub fn open(path: &Path, length: u64) -> io::Result<Self> {
        let file = OpenOptions::new().read(true).write(true).create(true).truncate(false).open(path)?;
        if file.metadata()?.len() < length {
            return Err(damaged());
        }
        file.set_len(length)?;
        Ok(Self { file, length, record: vec![] })
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    /// What it holds. This must be read to the end before anything is appended.
    pub fn records(&self) -> impl Iterator<Item = io::Result<(Stream, RecordBatch)>> {
        let mut bytes = BufReader::new(&self.file);
        let mut left = self.length;
        let mut next = move || {
            let mut stream = [0; 1];
            let mut length = [0; 8];
            let mut checksum = [0; 4];
            if left == 0 {
                return Ok(None);
            }
            [&mut stream[..], &mut length, &mut checksum].into_iter().try_for_each(|field| bytes.read_exact(field))?;
            let length = u64::from_le_bytes(length);
            left = length.checked_add(HEADER as u64).and_then(|size| left.checked_sub(size)).ok_or_else(damaged)?;
            let mut body = vec![0; length as usize];
            bytes.read_exact(&mut body)?;
            if checksum_of(stream[0], &body) != checksum {
                return Err(damaged());
            }
            let batch = StreamReader::try_new(&body[..], None)
                .map_err(io_error)?
                .next()
                .ok_or_else(damaged)?
                .map_err(io_error)?;
            Ok(Some((Stream::numbered(stream[0]), batch)))
        };
        std::iter::from_fn(move || next().transpose())
    }

    pub fn append(&mut self, stream: Stream, batch: &RecordBatch) -> io::Result<()> {
        self.record.clear();
        self.record.resize(HEADER, stream.number());
        let mut writer = StreamWriter::try_new(&mut self.record, batch.schema_ref()).map_err(io_error)?;
        compacted_batch(batch)
            .and_then(|batch| writer.write(&batch))
            .and_then(|()| writer.finish())
            .map_err(io_error)?;
        let (header, body) = self.record.split_at_mut(HEADER);
        header[1..9].copy_from_slice(&(body.len() as u64).to_le_bytes());
        header[9..].copy_from_slice(&checksum_of(stream.number(), body));
        self.file.write_all(&self.record)?;
        self.length = self.file.stream_position()?;
        Ok(())
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }
}

fn checksum_of(stream: u8, body: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new_with_initial(stream.into());
    hasher.update(body);
    hasher.finalize().to_le_bytes()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, StringViewArray};

    use super::*;

    #[test]
    fn a_slice_of_views_takes_only_its_own_bytes() -> io::Result<()> {
        let texts = StringViewArray::from_iter_values((0..100).map(|row| format!("{row:1000}")));
        let all = RecordBatch::try_from_iter([("text", Arc::new(texts) as ArrayRef)]).map_err(io_error)?;
        let file = tempfile::NamedTempFile::new()?;
        let mut spool = Spool::open(file.path(), 0)?;
        spool.append(Stream::Windows, &all.slice(50, 2))?;
        assert!(spool.length() < 4000, "{}", spool.length());
        let records: Vec<_> = Spool::open(file.path(), spool.length())?.records().collect::<io::Result<_>>()?;
        assert!(records == [(Stream::Windows, all.slice(50, 2))]);
        Ok(())
    }
}
