//! From key columns to shards, and within a shard to dense ids.

mod buckets;
mod codec;
mod dictionary;
mod encoded;
mod index;
mod print;
mod table;
mod words;

pub(crate) use codec::KeyCodec;
pub(crate) use dictionary::Decoder;
pub(crate) use encoded::Keys;
pub(crate) use index::{KeyIndex, Repeated};
pub(crate) use table::{KeyId, KeyTable};
pub(crate) use words::WordMap;
