//! What a run tells while it lasts. Its threads leave that here, and the caller's thread hands it to Python.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Mutex, PoisonError};

use panewise_cli::host::{Line, Pace};
use panewise_io::Progress;
use pyo3::prelude::*;

enum News {
    Progress(Line),
    Warning(String),
}

pub struct Watcher {
    /// Is called with the text and the share of a [`Line`].
    show: Option<Py<PyAny>>,
    sender: Sender<News>,
    news: Mutex<Receiver<News>>,
}

impl Watcher {
    pub fn new(show: Option<Py<PyAny>>) -> Self {
        let (sender, news) = channel();
        Self { show, sender, news: Mutex::new(news) }
    }

    pub fn on_progress(&self) -> impl FnMut(Progress) + Send + 'static {
        let sender = self.sender.clone();
        let is_shown = self.show.is_some();
        let mut pace = Pace::default();
        move |progress| {
            if is_shown && let Some(line) = pace.line(progress) {
                drop(sender.send(News::Progress(line)));
            }
        }
    }

    pub fn on_warning(&self) -> impl FnMut(&str) + Send + 'static {
        let sender = self.sender.clone();
        move |warning| drop(sender.send(News::Warning(warning.into())))
    }

    /// Shows the progress, and logs the warnings.
    pub fn tell(&self, py: Python<'_>) -> PyResult<()> {
        let news: Vec<_> = self.news.lock().unwrap_or_else(PoisonError::into_inner).try_iter().collect();
        for each in news {
            match (each, &self.show) {
                (News::Progress(line), Some(show)) => drop(show.call1(py, (line.text, line.share))?),
                (News::Progress(_), None) => {}
                (News::Warning(text), _) => {
                    let logger = py.import("logging")?.call_method1("getLogger", ("panewise",))?;
                    logger.call_method1("warning", ("%s", text))?;
                }
            }
        }
        Ok(())
    }
}
