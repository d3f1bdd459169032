//! Where bytes come from: a file, an object store or a pipe.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bytes::{Buf, Bytes};
use panewise_core::internal::Task;

use super::local::LocalFile;
use crate::disk::read_exactly;
use crate::remote::Object;

#[derive(Clone)]
pub(crate) enum Location {
    File(Arc<LocalFile>),
    Remote(Arc<dyn Object>),
    /// A pipe that had to be saved whole, because its format is read from the end.
    Spooled(Arc<tempfile::NamedTempFile>),
}

impl Location {
    pub fn file(path: PathBuf) -> Self {
        Self::File(Arc::new(LocalFile::new(path)))
    }

    pub fn open(&self) -> io::Result<Blob> {
        match self {
            Self::File(local) => {
                local.open().map(|(file, size)| Blob { size, handle: Handle::File(local.clone(), file) })
            }
            Self::Spooled(spool) => {
                Ok(Blob { size: spool.as_file().metadata()?.len(), handle: Handle::Spooled(spool.clone()) })
            }
            Self::Remote(remote) => {
                Ok(Blob { size: remote.size(), handle: Handle::Remote(remote.clone(), Mutex::default()) })
            }
        }
    }

    pub fn reader(&self) -> io::Result<BlobReader> {
        Ok(BlobReader { blob: Arc::new(self.open()?), position: 0 })
    }
}

enum Handle {
    File(Arc<LocalFile>, File),
    Spooled(Arc<tempfile::NamedTempFile>),
    /// With the last range fetched, and where it starts.
    Remote(Arc<dyn Object>, Mutex<(u64, Bytes)>),
}

/// Bytes that can be read in any order.
pub(crate) struct Blob {
    pub size: u64,
    handle: Handle,
}

impl Blob {
    /// Reads exactly `length` bytes. A remote blob fetches ahead, but not past `limit`.
    pub fn read(&self, start: u64, length: usize, limit: u64) -> io::Result<Bytes> {
        const AHEAD: u64 = 8 << 20;
        let end =
            start.checked_add(length as u64).filter(|end| *end <= self.size).ok_or(io::ErrorKind::UnexpectedEof)?;
        match &self.handle {
            Handle::File(local, file) => local.read(file, start, length).map(Into::into),
            Handle::Spooled(spool) => read_exactly(spool.as_file(), start, length).map(Into::into),
            Handle::Remote(_, _) if length == 0 => Ok(Bytes::new()),
            Handle::Remote(remote, last) => {
                let mut last = last.lock().unwrap_or_else(PoisonError::into_inner);
                if start < last.0 || end > last.0 + last.1.len() as u64 {
                    *last = (start, remote.read(start..(start + AHEAD).min(limit).clamp(end, self.size))?);
                }
                Ok(last.1.slice((start - last.0) as usize..(end - last.0) as usize))
            }
        }
    }
}

pub(crate) struct BlobReader {
    pub blob: Arc<Blob>,
    pub position: u64,
}

impl BlobReader {
    pub fn read_until(&mut self, buffer: &mut [u8], limit: u64) -> io::Result<usize> {
        let length = limit.min(self.blob.size).saturating_sub(self.position).min(buffer.len() as u64) as usize;
        if length > 0 {
            buffer[..length].copy_from_slice(&self.blob.read(self.position, length, limit)?);
        }
        self.position += length as u64;
        Ok(length)
    }
}

impl Read for BlobReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.read_until(buffer, u64::MAX)
    }
}

/// A pipe, read on a thread of its own so that one can ask whether more is coming soon.
pub(crate) struct Stream {
    chunks: Receiver<io::Result<Bytes>>,
    pending: Bytes,
}

/// The bytes of a pipe that have come and have not been read.
pub(crate) struct Peeked<'a> {
    pub bytes: &'a [u8],
    /// Whether the pipe ends with them.
    pub is_all: bool,
}

impl Stream {
    pub fn spawn(mut pipe: impl Read + Send + 'static) -> io::Result<Self> {
        let (sender, chunks) = sync_channel(16);
        let pump = move || {
            let mut buffer = vec![0; 1 << 16];
            loop {
                let chunk = match pipe.read(&mut buffer) {
                    Ok(0) => return,
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                    read => read.map(|length| Bytes::copy_from_slice(&buffer[..length])),
                };
                if chunk.is_err() | sender.send(chunk).is_err() {
                    return;
                }
            }
        };
        Task::spawn("panewise-pipe", pump)?;
        Ok(Self { chunks, pending: Bytes::new() })
    }

    /// What has arrived, without consuming it. It waits for `least` bytes, and then for up to
    /// `most` unless the pipe falls silent.
    pub fn peek(&mut self, least: usize, most: usize) -> io::Result<Peeked<'_>> {
        let mut is_all = false;
        let mut bytes = self.pending.to_vec();
        let deadline = std::time::Instant::now() + Duration::from_millis(250);
        while bytes.len() < most {
            let wait = if bytes.len() < least {
                Duration::MAX
            } else {
                deadline.saturating_duration_since(std::time::Instant::now())
            };
            match self.chunks.recv_timeout(wait) {
                Ok(chunk) => bytes.extend_from_slice(&chunk?),
                Err(error) => {
                    is_all = error == RecvTimeoutError::Disconnected;
                    break;
                }
            }
        }
        self.pending = bytes.into();
        Ok(Peeked { bytes: &self.pending, is_all })
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.pending.is_empty() {
            self.pending = self.chunks.recv().unwrap_or_else(|_| Ok(Bytes::new()))?;
        }
        let length = self.pending.len().min(buffer.len());
        self.pending.copy_to_slice(&mut buffer[..length]);
        Ok(length)
    }
}
