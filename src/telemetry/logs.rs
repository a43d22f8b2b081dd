//! Logs go to standard error from a thread of their own, so that a reader who stalls holds nothing up.

use std::io::IsTerminal;
use std::sync::mpsc;
use std::time::Duration;

use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::config::{LogFormat, LogSettings};

/// Further lines are dropped.
const MAX_UNWRITTEN_LINES: usize = 8192;
const LAST_FLUSH: Duration = Duration::from_secs(1);

/// Dropping it writes the last lines.
pub struct Logs {
    pub dropped: ErrorCounter,
    writer: Option<WorkerGuard>,
}

impl Logs {
    /// Libraries stay silent at every level, since they would print headers.
    pub fn install(settings: &LogSettings) -> Self {
        let level = settings.level.parse().unwrap_or(LevelFilter::INFO);
        let filter =
            Targets::new().with_target("tagcache", level).with_target("tagcache::access", LevelFilter::INFO);
        let (queue, writer) =
            NonBlockingBuilder::default().buffered_lines_limit(MAX_UNWRITTEN_LINES).finish(std::io::stderr());
        let dropped = queue.error_counter();
        let lines = tracing_subscriber::fmt::layer().with_writer(queue).with_target(false);
        let lines = match settings.format {
            LogFormat::Plain => lines.with_ansi(std::io::stderr().is_terminal()).boxed(),
            LogFormat::Json => lines.json().flatten_event(true).boxed(),
        };
        tracing_subscriber::registry().with(lines).with(filter).init();
        Self { dropped, writer: Some(writer) }
    }
}

impl Drop for Logs {
    fn drop(&mut self) {
        // When its flush is late, the library says so on a stream that may be as full.
        let writer = self.writer.take();
        let (flushing, flushed) = mpsc::channel::<()>();
        let _ = std::thread::Builder::new().spawn(move || drop((writer, flushing)));
        let _ = flushed.recv_timeout(LAST_FLUSH);
    }
}
