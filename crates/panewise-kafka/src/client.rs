//! What every connection to the brokers shares.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use panewise_core::host::Message;
use panewise_core::internal::message;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext};

use crate::{Error, Result, Settings};

/// The run that a connection works for.
#[derive(Clone)]
pub struct Host {
    /// Setting it ends any wait.
    pub stop: Arc<AtomicBool>,
    /// Is told what the user should know at once.
    pub warn: Arc<dyn Fn(Message) + Send + Sync>,
}

impl Host {
    pub(crate) fn is_stopped(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }

    pub(crate) fn check_stop(&self) -> Result<()> {
        if self.is_stopped() { Err(Error::Stopped) } else { Ok(()) }
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What librdkafka has said of a connection. It retries all of this by itself.
#[derive(Clone, Default)]
struct Troubles {
    /// The latest that names a cause.
    last: Option<String>,
    /// One that waiting will not mend, such as a wrong password.
    refusal: Option<String>,
}

pub(crate) struct Context {
    /// The topic's URL.
    name: String,
    settings: Settings,
    host: Host,
    troubles: Mutex<Troubles>,
}

impl Context {
    pub fn new(name: &str, settings: &Settings, host: &Host) -> Self {
        Self { name: name.into(), settings: settings.clone(), host: host.clone(), troubles: Mutex::default() }
    }

    pub fn warn(&self, warning: Message) {
        (self.host.warn)(message!("{}: {warning}", self.name));
    }

    /// The latest trouble, in brackets, to end a sentence with.
    pub fn cause(&self) -> String {
        lock(&self.troubles).last.as_ref().map(|cause| format!(" ({cause})")).unwrap_or_default()
    }

    /// Fails if the brokers have turned the client away.
    pub fn check_admitted(&self) -> Result<()> {
        match &lock(&self.troubles).refusal {
            Some(cause) => Err(self.refused(message!("{cause}; check the TLS and SASL settings in --kafka-config"))),
            None => Ok(()),
        }
    }

    pub fn refused(&self, detail: Message) -> Error {
        Error::Refused(message!("{}: {detail}", self.name))
    }

    pub fn out_of_reach(&self, waited: Duration) -> Error {
        Error::OutOfReach(message!(
            "{}: the brokers have been out of reach for {} s{}; check the address, and --kafka-config if they need TLS \
             or SASL",
            self.name,
            waited.as_secs(),
            self.cause()
        ))
    }

    /// For a client that librdkafka would not make.
    pub fn unusable(settings: &Settings, error: &KafkaError) -> Error {
        let cause = match error {
            KafkaError::ClientConfig(_, cause, ..) | KafkaError::ClientCreation(cause) => cause.clone(),
            other => other.to_string(),
        };
        Error::Usage(message!("--kafka-config: {}", settings.without_secrets(&cause)))
    }
}

impl ClientContext for Context {
    fn log(&self, _level: RDKafkaLogLevel, facility: &str, text: &str) {
        // Offsets are reset only if the user's settings ask for that, and rows are lost by it.
        if facility == "OFFSET" && text.contains("offset reset") {
            self.warn(self.settings.without_secrets(text).into());
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        use RDKafkaErrorCode::{AllBrokersDown, Authentication, PartitionEOF, SSL, SaslAuthenticationFailed};
        let code = error.rdkafka_error_code();
        if matches!(code, Some(PartitionEOF | AllBrokersDown)) {
            return;
        }
        let cause = self.settings.without_secrets(reason);
        let mut troubles = lock(&self.troubles);
        if matches!(code, Some(Authentication | SaslAuthenticationFailed | SSL)) {
            troubles.refusal = Some(cause.clone());
        }
        troubles.last = Some(cause);
    }
}

impl ConsumerContext for Context {}

/// A consumer that closes at once. By itself, one takes a tenth of a second.
pub(crate) struct Connection(Arc<BaseConsumer<Context>>);

impl Connection {
    pub fn open(config: &ClientConfig, context: Context) -> Result<Self> {
        let settings = context.settings.clone();
        let consumer = config.create_with_context(context).map_err(|error| Context::unusable(&settings, &error))?;
        Ok(Self(Arc::new(consumer)))
    }

    pub fn consumer(&self) -> &Arc<BaseConsumer<Context>> {
        &self.0
    }

    pub fn context(&self) -> &Context {
        rdkafka::consumer::Consumer::context(&*self.0)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if self.0.close_queue().is_ok() {
            while !self.0.closed() {
                drop(self.0.poll(Duration::from_millis(1)));
            }
        }
    }
}
