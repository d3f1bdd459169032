//! librdkafka's settings: ours, and those of the user's file.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use panewise_core::internal::message;
use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;

use crate::{Error, Result};

type Pairs = &'static [(&'static str, &'static str)];

const CONSUMER_DEFAULTS: Pairs = &[
    // librdkafka wants a group even for partitions that are assigned by hand. None is joined.
    ("group.id", "panewise"),
    ("auto.offset.reset", "error"),
    ("check.crcs", "true"),
    // Each partition has a queue of its own, and these bound it.
    ("queued.max.messages.kbytes", "1024"),
    ("queued.min.messages", "20000"),
    // A partition that has made room in its queue waits for both of these before it is fetched again.
    ("fetch.queue.backoff.ms", "5"),
    ("fetch.wait.max.ms", "50"),
];

/// Java's hash, so that a key has the partition that other producers give it. Rows without a key share one.
const PRODUCER_DEFAULTS: Pairs = &[("partitioner", "murmur2"), ("linger.ms", "1")];

/// What the guarantees rest on, and so cannot be changed.
const CONSUMER_FIXED: Pairs =
    &[("isolation.level", "read_committed"), ("enable.auto.commit", "false"), ("enable.partition.eof", "true")];
const PRODUCER_FIXED: Pairs =
    &[("enable.idempotence", "true"), ("transactional.id", ""), ("delivery.report.only.error", "false")];

/// These are for the registry, under the names that Confluent's clients give them.
const REGISTRY_USER: &str = "basic.auth.user.info";
const REGISTRY_USER_SOURCE: &str = "basic.auth.credentials.source";

/// A setting is secret if its name has one of these.
const SECRET: [&str; 7] = ["password", "passphrase", "secret", ".pem", "user.info", "oauthbearer.config", "jaas"];

/// That of librdkafka.
const USUAL_PATIENCE: Duration = Duration::from_secs(300);

/// The user's settings. It has no `Debug`, since it has their passwords.
#[derive(Clone, Default)]
pub struct Settings {
    stated: BTreeMap<String, String>,
}

/// Whether `text` can be shown. A line that is no setting may be a piece of a secret.
fn is_like_a_name(text: &str) -> bool {
    text.contains('.') && text.chars().all(|c| c.is_ascii_lowercase() || c == '.' || c == '_')
}

impl Settings {
    /// Reads a file of `name=value` lines, in which `#` begins a line that is a comment.
    pub fn read(path: &Path) -> Result<Self> {
        let place = message!("`--kafka-config {}`", path.display());
        let text = std::fs::read_to_string(path).map_err(|error| Error::Usage(message!("{place}: {error}")))?;
        let mut settings = Self::default();
        for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim)) {
            if !line.is_empty() && !line.starts_with('#') {
                settings.add(line).map_err(|fault| Error::Usage(message!("{place}, line {number}: {fault}")))?;
            }
        }
        Ok(settings)
    }

    fn add(&mut self, line: &str) -> Result<(), String> {
        let Some((name, value)) = line.split_once('=') else { return Err("it is not name=value".into()) };
        let (name, value) = (name.trim(), value.trim());
        let mut fixed = CONSUMER_FIXED.iter().chain(PRODUCER_FIXED);
        if fixed.any(|(own, needed)| *own == name && !needed.eq_ignore_ascii_case(value)) {
            return Err(format!("{name} cannot be changed, since rows could be lost or repeated; remove the line"));
        }
        self.stated.insert(name.into(), value.into());
        if [REGISTRY_USER, REGISTRY_USER_SOURCE].contains(&name) {
            return Ok(());
        }
        match ClientConfig::new().set(name, value).create_native_config() {
            Ok(_) => Ok(()),
            // The error's own text has the value.
            Err(KafkaError::ClientConfig(_, cause, ..)) if is_like_a_name(name) => {
                Err(format!("{}; see CONFIGURATION.md of librdkafka", self.without_secrets(&cause)))
            }
            Err(_) => Err("librdkafka has no such setting, or it takes no such value".into()),
        }
    }

    /// `text`, with stars for each secret in it.
    pub(crate) fn without_secrets(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for (name, value) in &self.stated {
            if !value.is_empty() && SECRET.iter().any(|word| name.contains(word)) {
                text = text.replace(value, "***");
            }
        }
        text
    }

    /// The user and the password for a registry.
    pub(crate) fn registry_user(&self) -> Option<(&str, &str)> {
        self.stated.get(REGISTRY_USER).map(|both| both.split_once(':').unwrap_or((both, "")))
    }

    /// For how long a run that is under way bears with servers that do not answer.
    pub(crate) fn patience(&self) -> Duration {
        let stated = ["message.timeout.ms", "delivery.timeout.ms"].iter().find_map(|name| self.stated.get(*name));
        match stated.and_then(|millis| millis.parse().ok()) {
            None => USUAL_PATIENCE,
            Some(0) => Duration::MAX,
            Some(millis) => Duration::from_millis(millis),
        }
    }

    /// The same for one that is starting or stopping.
    pub(crate) fn short_patience(&self) -> Duration {
        self.patience().min(Duration::from_secs(10))
    }

    pub(crate) fn for_consumer(&self, brokers: &str) -> ClientConfig {
        self.config(brokers, CONSUMER_DEFAULTS, CONSUMER_FIXED)
    }

    pub(crate) fn for_producer(&self, brokers: &str) -> ClientConfig {
        self.config(brokers, PRODUCER_DEFAULTS, PRODUCER_FIXED)
    }

    fn config(&self, brokers: &str, defaults: Pairs, fixed: Pairs) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("client.id", "panewise");
        for (name, value) in defaults {
            config.set(*name, *value);
        }
        // It is another name of a default, and which of the two won would be left to chance.
        if self.stated.contains_key("queue.buffering.max.ms") {
            config.remove("linger.ms");
        }
        for (name, value) in &self.stated {
            config.set(name, value);
        }
        for (name, value) in fixed.iter().filter(|(_, value)| !value.is_empty()) {
            config.set(*name, *value);
        }
        config.remove(REGISTRY_USER).remove(REGISTRY_USER_SOURCE).remove("metadata.broker.list");
        config.set("bootstrap.servers", brokers).set_log_level(RDKafkaLogLevel::Warning);
        config
    }
}
