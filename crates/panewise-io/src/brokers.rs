//! What a run's topics share, be they inputs or outputs: the user's settings, and the schema registry.

use panewise_kafka::{Creation, Registry, Settings, Topic};

use crate::input::Host;
use crate::{Error, Result, Source};

pub(crate) struct Brokers {
    settings: Settings,
    host: panewise_kafka::Host,
    registry: Option<String>,
}

impl Brokers {
    pub fn of(source: &Source, Host { stop, warn }: &Host) -> Result<Self> {
        let settings = source.kafka_config.as_deref().map(Settings::read).transpose()?;
        Ok(Self {
            settings: settings.unwrap_or_default(),
            host: panewise_kafka::Host { stop: stop.clone(), warn: warn.clone() },
            registry: source.schema_registry.clone(),
        })
    }

    pub fn topic(&self, url: &str, creation: Creation) -> Result<Topic> {
        Ok(Topic::new(url, &self.settings, &self.host, creation)?)
    }

    pub fn registry(&self) -> Result<Option<Registry>> {
        Ok(self.registry.as_deref().map(|url| Registry::new(url, &self.settings, &self.host)).transpose()?)
    }
}

impl From<panewise_kafka::Error> for Error {
    fn from(error: panewise_kafka::Error) -> Self {
        match error {
            panewise_kafka::Error::Usage(message) => Self::Options(message),
            panewise_kafka::Error::OutOfReach(message) => Self::OutOfReach(message),
            panewise_kafka::Error::Refused(message) => Self::Broker(message),
            panewise_kafka::Error::Stopped => Self::Interrupted,
        }
    }
}
