//! A client of Confluent's schema registry, or of any that has its REST API.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use panewise_core::host::Message;
use panewise_core::internal::message;
use reqwest::StatusCode;
use reqwest::blocking::Client;
use reqwest::header::CONTENT_TYPE;
use serde::Deserialize;
use url::Url;

use crate::client::lock;
use crate::{Error, Host, Result, Settings};

const PAUSE: Duration = Duration::from_millis(250);
const LONGEST_REQUEST: Duration = Duration::from_secs(10);
/// The `error_code`s for a subject, a version and a schema that do not exist. Any server can say 404.
const NOT_THERE: [u32; 3] = [40401, 40402, 40403];

/// The members of any answer that are of use.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Answer {
    id: Option<u32>,
    schema: Option<String>,
    /// It is left out for Avro.
    schema_type: Option<String>,
    #[serde(rename = "error_code")]
    error_code: Option<u32>,
    message: String,
}

/// It keeps each schema that it has been asked for, since an id never changes its meaning.
pub struct Registry {
    url: Url,
    /// Without a user or a query.
    shown: String,
    settings: Settings,
    host: Host,
    schemas: Mutex<HashMap<u32, Option<String>>>,
}

impl Registry {
    /// It asks the registry nothing yet.
    pub fn new(url: &str, settings: &Settings, host: &Host) -> Result<Self> {
        // A password with a slash in it would be taken for a path, and shown.
        let is_sound = |url: &Url| ["http", "https"].contains(&url.scheme()) && !url.path().contains('@');
        let Some(url) = Url::parse(url).ok().filter(is_sound) else {
            return Err(Error::Usage(message!(
                "--schema-registry must be an http:// or https:// URL; a user and a password are best given as \
                 basic.auth.user.info in --kafka-config"
            )));
        };
        let shown = url.origin().ascii_serialization() + url.path().trim_end_matches('/');
        Ok(Self { url, shown, settings: settings.clone(), host: host.clone(), schemas: Mutex::default() })
    }

    /// The schema that has this id, if there is one.
    pub(crate) fn schema(&self, id: u32) -> Result<Option<String>> {
        let mut schemas = lock(&self.schemas);
        if let Some(known) = schemas.get(&id) {
            return Ok(known.clone());
        }
        // Unless it is the first, the run is under way.
        let patience = if schemas.is_empty() { self.settings.short_patience() } else { self.settings.patience() };
        let answer = self.ask(&["schemas", "ids", &id.to_string()], None, patience)?;
        let schema = answer.map(|answer| self.avro_of(answer)).transpose()?;
        schemas.insert(id, schema.clone());
        Ok(schema)
    }

    /// The newest schema of a topic's values, if it is registered under the usual subject.
    pub(crate) fn latest(&self, topic: &str) -> Result<Option<String>> {
        let path = ["subjects", &format!("{topic}-value"), "versions", "latest"];
        self.ask(&path, None, self.settings.short_patience())?.map(|answer| self.avro_of(answer)).transpose()
    }

    /// Registers the schema of a topic's values, and gives its id.
    pub(crate) fn register(&self, topic: &str, schema: &str) -> Result<u32> {
        let body = serde_json::json!({ "schema": schema }).to_string();
        let path = ["subjects", &format!("{topic}-value"), "versions"];
        let answer = self.ask(&path, Some(&body), self.settings.short_patience())?;
        answer.and_then(|answer| answer.id).ok_or_else(|| self.refused("it gave no id for the schema".into()))
    }

    fn avro_of(&self, answer: Answer) -> Result<String> {
        match (answer.schema, answer.schema_type.as_deref()) {
            (Some(schema), None | Some("AVRO")) => Ok(schema),
            (_, Some(other)) => Err(self.refused(message!("the schema is {other}, and only Avro can be read"))),
            (None, None) => Err(self.refused(message!("its answer has no schema; check --schema-registry"))),
        }
    }

    fn refused(&self, detail: Message) -> Error {
        Error::Refused(message!("the schema registry at {}: {detail}", self.shown))
    }

    /// Posts `body`, or else gets. `None` if the registry says that there is no such thing.
    fn ask(&self, path: &[&str], body: Option<&str>, patience: Duration) -> Result<Option<Answer>> {
        let started = Instant::now();
        loop {
            // A thread of a host's async runtime may not wait for a request.
            let attempt = std::thread::scope(|scope| scope.spawn(|| self.attempt(path, body)).join());
            let cause = match attempt.map_err(|_| self.refused("the request could not be made".into()))? {
                Ok((status, answer)) if status.is_success() => return Ok(Some(answer)),
                Ok((_, answer)) if answer.error_code.is_some_and(|code| NOT_THERE.contains(&code)) => return Ok(None),
                Ok((status, answer)) if status.is_client_error() && !matches!(status.as_u16(), 408 | 429) => {
                    return Err(self.refusal(status, &answer));
                }
                Ok((status, _)) => status.to_string(),
                Err(error) => first_cause(&error.without_url()),
            };
            self.host.check_stop()?;
            if started.elapsed() >= patience {
                return Err(Error::OutOfReach(message!(
                    "the schema registry at {} is out of reach ({cause}); check --schema-registry",
                    self.shown
                )));
            }
            std::thread::sleep(PAUSE);
        }
    }

    fn refusal(&self, status: StatusCode, answer: &Answer) -> Error {
        let cure = match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                message!("check basic.auth.user.info in --kafka-config")
            }
            StatusCode::CONFLICT => message!("write to another topic, or change its subject's compatibility"),
            _ => message!("check --schema-registry"),
        };
        self.refused(message!("{status} {}; {cure}", self.settings.without_secrets(&answer.message)))
    }

    fn attempt(&self, path: &[&str], body: Option<&str>) -> reqwest::Result<(StatusCode, Answer)> {
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        let client = Client::builder().timeout(LONGEST_REQUEST).build()?;
        let mut request = match body {
            Some(body) => {
                client.post(url).header(CONTENT_TYPE, "application/vnd.schemaregistry.v1+json").body(body.to_owned())
            }
            // This has the registry put the schemas that one refers to inside it.
            None => {
                url.query_pairs_mut().append_pair("format", "resolved");
                client.get(url)
            }
        };
        if let Some((user, password)) = self.settings.registry_user().filter(|_| self.url.username().is_empty()) {
            request = request.basic_auth(user, Some(password));
        }
        let response = request.send()?;
        Ok((response.status(), serde_json::from_slice(&response.bytes()?).unwrap_or_default()))
    }
}

fn first_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().map(ToString::to_string).unwrap_or_default()
}
