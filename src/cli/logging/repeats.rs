//! Keeps a fault that repeats from flooding the log.
//!
//! Lines are alike if one statement writes them. Their text may differ for every pod or client.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tracing::callsite::Identifier;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::fmt::FormatFields;
use tracing_subscriber::fmt::format::{DefaultFields, Writer};
use tracing_subscriber::layer::Context;

const PERIOD: Duration = Duration::from_secs(10);
const LINES_PER_PERIOD: u32 = 10;

/// A layer that holds back the lines over the limit, and says how many they were.
#[derive(Clone, Default)]
pub(super) struct Repeats(Arc<Mutex<HashMap<Identifier, Statement>>>);

/// What one statement has logged in this period.
#[derive(Default)]
struct Statement {
    written: u32,
    suppressed: u64,
    /// The latest line that was suppressed.
    latest: Option<(Level, String)>,
}

impl<S: Subscriber> Layer<S> for Repeats {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        let metadata = event.metadata();
        // Whoever asks for debug lines wants them all.
        if *metadata.level() > Level::INFO || metadata.target() == module_path!() {
            return true;
        }
        let mut line = String::new();
        // Writing to a string does not fail.
        let _ = DefaultFields::new().format_fields(Writer::new(&mut line), event);
        let mut statements = self.0.lock();
        let statement = statements.entry(metadata.callsite()).or_default();
        if statement.written < LINES_PER_PERIOD {
            statement.written += 1;
            return true;
        }
        statement.suppressed += 1;
        statement.latest = Some((*metadata.level(), line));
        false
    }
}

impl Repeats {
    /// Needs a thread of its own, so that the count comes even if no further line does.
    pub(super) fn keep_reporting(&self) -> ! {
        loop {
            std::thread::sleep(PERIOD);
            self.end_period();
        }
    }

    /// A statement that is over the limit stays there, until it has been silent for a whole period.
    fn end_period(&self) {
        let mut reports = Vec::new();
        self.0.lock().retain(|_, statement| {
            let Some(latest) = statement.latest.take() else { return false };
            reports.push((std::mem::take(&mut statement.suppressed), latest));
            true
        });
        for (suppressed, (level, latest)) in reports {
            const TEXT: &str = "lines were suppressed";
            match level {
                Level::ERROR => tracing::error!(suppressed, latest, "{TEXT}"),
                Level::WARN => tracing::warn!(suppressed, latest, "{TEXT}"),
                _ => tracing::info!(suppressed, latest, "{TEXT}"),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tracing_subscriber::prelude::*;

    use super::*;

    fn lines_of(run: impl FnOnce(&Repeats)) -> Vec<String> {
        let (file, repeats) = (tempfile::NamedTempFile::new().unwrap(), Repeats::default());
        let log = tracing_subscriber::fmt()
            .with_max_level(Level::DEBUG)
            .with_writer(file.reopen().unwrap());
        let log = log.without_time().with_target(false).with_ansi(false).finish();
        tracing::subscriber::with_default(log.with(repeats.clone()), || run(&repeats));
        std::fs::read_to_string(file).unwrap().lines().map(|it| it.trim().to_owned()).collect()
    }

    #[test]
    fn a_flood_is_one_line_a_period_until_it_ends_and_hides_no_other_line() {
        let fail = |pods: std::ops::Range<u32>| pods.for_each(|pod| tracing::error!(pod, "failed"));
        let lines = lines_of(|repeats| {
            fail(0..1000);
            tracing::error!("another fault");
            repeats.end_period();
            fail(0..3);
            repeats.end_period();
            repeats.end_period();
            fail(7..8);
        });
        assert_eq!(
            lines[9..],
            [
                "ERROR failed pod=9",
                "ERROR another fault",
                r#"ERROR lines were suppressed suppressed=990 latest="failed pod=999""#,
                r#"ERROR lines were suppressed suppressed=3 latest="failed pod=2""#,
                "ERROR failed pod=7",
            ]
        );
    }

    #[test]
    fn lines_within_the_limit_and_debug_lines_all_pass() {
        let lines = lines_of(|repeats| {
            for _ in 0..3 {
                (0..10).for_each(|_| tracing::warn!("now and then"));
                (0..100).for_each(|_| tracing::debug!("detail"));
                repeats.end_period();
            }
        });
        assert_eq!(lines.len(), 330);
    }
}
