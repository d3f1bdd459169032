//! A bucket in memory for tests. Each client of it can fail a request before it takes effect, or after.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use bytes::Bytes;

use crate::faults::Faults;
use crate::remote::{Bucket, Object, Visit};

pub(super) type Objects = Arc<Mutex<BTreeMap<String, Bytes>>>;

pub(super) struct Client {
    pub objects: Objects,
    /// It is asked before each request, and again before the answer.
    pub faults: Faults,
}

/// As on S3, it follows from the content alone.
fn tag_of(bytes: &Bytes) -> String {
    bytes.escape_ascii().to_string()
}

impl Client {
    fn request<T>(&self, work: impl FnOnce(&mut BTreeMap<String, Bytes>) -> T) -> io::Result<T> {
        let answer = self.faults.step(|| Ok(work(&mut self.objects.lock().unwrap())))?;
        self.faults.step(|| Ok(answer))
    }
}

impl Object for Bytes {
    fn size(&self) -> u64 {
        self.len() as u64
    }

    fn version(&self) -> String {
        tag_of(self)
    }

    fn read(&self, range: Range<u64>) -> io::Result<Bytes> {
        Ok(self.slice(range.start as usize..range.end as usize))
    }
}

impl Bucket for Client {
    fn find(&self, key: &str) -> io::Result<Option<Arc<dyn Object>>> {
        Ok(self.get(key)?.map(|(bytes, _)| Arc::new(bytes) as _))
    }

    fn list(&self, folder: &str, visit: Visit<'_>) -> io::Result<()> {
        for (key, bytes) in self.request(|objects| objects.clone())? {
            if key.starts_with(&format!("{folder}/")) && visit(&key, Arc::new(bytes)).is_break() {
                break;
            }
        }
        Ok(())
    }

    fn get(&self, key: &str) -> io::Result<Option<(Bytes, String)>> {
        self.request(|objects| objects.get(key).map(|bytes| (bytes.clone(), tag_of(bytes))))
    }

    fn put(&self, key: &str, bytes: Bytes) -> io::Result<()> {
        self.request(|objects| drop(objects.insert(key.into(), bytes)))
    }

    fn put_if(&self, key: &str, bytes: Bytes, tag: Option<&str>) -> io::Result<Option<String>> {
        self.request(|objects| {
            if objects.get(key).map(tag_of).as_deref() != tag {
                return None;
            }
            objects.insert(key.into(), bytes.clone());
            Some(tag_of(&bytes))
        })
    }

    fn upload(&self, key: &str, mut file: &File, may_appear: &dyn Fn() -> io::Result<()>) -> io::Result<()> {
        let mut bytes = vec![];
        file.read_to_end(&mut bytes)?;
        may_appear()?;
        self.put(key, bytes.into())
    }

    fn copy(&self, from: &str, to: &str) -> io::Result<()> {
        self.request(|objects| {
            let bytes = objects.get(from).ok_or(io::ErrorKind::NotFound)?.clone();
            objects.insert(to.into(), bytes);
            Ok(())
        })?
    }

    fn delete(&self, keys: &[String]) -> io::Result<()> {
        self.request(|objects| objects.retain(|key, _| !keys.contains(key)))
    }
}
