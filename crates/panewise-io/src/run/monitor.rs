//! `--listen`: a run's counts for Prometheus at `/metrics`, and whether it is well at `/healthz`.

use std::fmt;
use std::io::{self, Cursor};
use std::net::TcpListener;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use panewise_core::internal::{Task, message};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use tiny_http::{Header, Response, Server};

use super::summary::{PartitionPosition, Summary};
use crate::error::refuse;
use crate::{Error, Result};

/// A run whose loop or writer has not moved for this long is stuck.
const STUCK: Duration = Duration::from_secs(60);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Debug, Default)]
struct Posted {
    summary: Summary,
    /// `None` while the run opens its inputs.
    when: Option<Instant>,
}

/// Where a run posts its counts.
#[derive(Clone, Debug, Default)]
pub(super) struct Board(Arc<Mutex<Posted>>);

impl Board {
    fn read(&self) -> MutexGuard<'_, Posted> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn post(&self, summary: Summary) {
        *self.read() = Posted { summary, when: Some(Instant::now()) };
    }

    fn ailment(&self) -> Option<&'static str> {
        let Posted { summary, when } = &*self.read();
        if summary.is_out_of_reach {
            return Some("a broker is out of reach");
        }
        when.filter(|when| when.elapsed() > STUCK)
            .map(|_| "the run has not moved for a minute; its output may be blocked")
    }
}

impl Collector for Board {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let summary = self.read().summary.clone();
        let stats = &summary.stats;
        let counters = [
            ("panewise_rows", "Rows read, bad ones included.", stats.rows),
            ("panewise_late_rows", "Rows dropped as late.", stats.late_rows),
            ("panewise_skipped_rows", "Rows that the job leaves out.", stats.skipped_rows),
            ("panewise_duplicate_rows", "Rows dropped as duplicates.", stats.duplicate_rows),
            ("panewise_unmatched_rows", "Rows with no match in a look-up table.", stats.unmatched_rows),
            ("panewise_bad_rows", "Lines and messages that could not be read.", summary.bad_rows),
            ("panewise_windows", "Rows of output.", stats.windows),
        ];
        for (name, help, count) in counters {
            ConstCounter::new(count).encode(encoder.encode_descriptor(name, help, None, MetricType::Counter)?)?;
        }

        let last_row = summary.last_row_at.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
        let gauges = [
            ("panewise_keys_held", "Keys that have state.", Some(stats.keys_held as f64)),
            ("panewise_state_bytes", "The state's size when it was last measured.", Some(summary.state_bytes as f64)),
            ("panewise_lag_seconds", "How far the stream's clock is behind the wall clock.", summary.lag_seconds),
            ("panewise_last_row_timestamp_seconds", "When the last row came.", last_row.map(|time| time.as_secs_f64())),
        ];
        for (name, help, value) in gauges {
            let Some(value) = value else { continue };
            ConstGauge::new(value).encode(encoder.encode_descriptor(name, help, None, MetricType::Gauge)?)?;
        }

        type Figure = fn(&PartitionPosition) -> Option<i64>;
        let of_partitions: [(_, _, Figure); 2] = [
            ("panewise_next_offset", "The least offset that has not been read.", |own| Some(own.next_offset)),
            ("panewise_lag_messages", "Offsets that have yet to be read.", |own| own.lag?.try_into().ok()),
        ];
        for (name, help, figure) in of_partitions {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for position in &summary.positions {
                let Some(value) = figure(position) else { continue };
                let labels = [("input", position.input.as_str()), ("partition", position.partition.as_str())];
                ConstGauge::new(value).encode(family.encode_family(&labels)?)?;
            }
        }
        Ok(())
    }
}

/// It serves until it is dropped.
pub(super) struct Monitor {
    server: Arc<Server>,
}

impl Monitor {
    pub fn start(address: &str, board: &Board) -> Result<Self> {
        let failed = |error: &dyn fmt::Display| Error::of_option(message!("`--listen {address}`"), error.to_string());
        let listener = match TcpListener::bind(address) {
            Ok(listener) => listener,
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                return Err(Error::Busy(format!(
                    "{address} is in use by another program; wait for it, or listen elsewhere"
                )));
            }
            Err(error) => {
                refuse!("`--listen {address}`: {error}; write it like 127.0.0.1:9464, or 0.0.0.0:9464 for all")
            }
        };
        let server = Arc::new(Server::from_listener(listener, None).map_err(|error| failed(&error))?);
        let mut registry = Registry::default();
        registry.register_collector(Box::new(board.clone()));
        let (requests, board) = (server.clone(), board.clone());
        let serve = move || {
            for request in requests.incoming_requests() {
                let response = answer(request.url(), &registry, &board);
                // A client that has gone is no concern of the run's.
                drop(request.respond(response));
            }
        };
        // It is not joined, since a client that does not read its answer could hold it for ever.
        Task::spawn("panewise-listen", serve).map_err(|error| failed(&error))?;
        Ok(Self { server })
    }
}

fn answer(url: &str, registry: &Registry, board: &Board) -> Response<Cursor<Vec<u8>>> {
    let plain = |status: u16, text: &str| Response::from_string(format!("{text}\n")).with_status_code(status);
    let mut metrics = String::new();
    match url.split('?').next() {
        Some("/healthz") => board.ailment().map_or_else(|| plain(200, "ok"), |ailment| plain(503, ailment)),
        Some("/metrics") => {
            match (text::encode(&mut metrics, registry), Header::from_bytes("Content-Type", OPEN_METRICS)) {
                (Ok(()), Ok(content_type)) => Response::from_data(metrics).with_header(content_type),
                _ => plain(500, "the metrics could not be written"),
            }
        }
        _ => plain(404, "there are /metrics and /healthz"),
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        self.server.unblock();
    }
}
