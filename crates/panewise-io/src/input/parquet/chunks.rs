//! A file as the `parquet` crate reads it.

use std::io::{self, BufReader, Read};
use std::sync::Arc;

use bytes::Bytes;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

use crate::input::location::{Blob, BlobReader};

pub(super) struct Chunks {
    pub blob: Arc<Blob>,
    /// How far it is worth reading ahead.
    pub limit: u64,
}

pub(super) struct Limited {
    reader: BlobReader,
    limit: u64,
}

impl Read for Limited {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let limit = if self.reader.position < self.limit { self.limit } else { u64::MAX };
        self.reader.read_until(buffer, limit)
    }
}

impl Length for Chunks {
    fn len(&self) -> u64 {
        self.blob.size
    }
}

impl ChunkReader for Chunks {
    type T = BufReader<Limited>;

    fn get_read(&self, position: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::with_capacity(
            512,
            Limited { reader: BlobReader { blob: self.blob.clone(), position }, limit: self.limit },
        ))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        Ok(self.blob.read(start, length, self.limit)?)
    }
}
