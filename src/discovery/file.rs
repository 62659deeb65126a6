//! `file-discovery`: reads the endpoints from a file, and again when it changes.

use std::path::{Path, PathBuf};
use std::time::Duration;

use prometheus::IntCounter;
use serde::Deserialize;
use tokio::sync::watch;

use super::Target;
use super::endpoints_file::EndpointsFile;
use crate::yaml::{Diagnostic, Source};

/// Contents are compared, not events or times, since a ConfigMap changes by swapping a symlink.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// The plugin's parameters.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct FileDiscovery {
    /// The endpoints file; a relative path starts at the working directory.
    path: PathBuf,
    /// Whether to follow changes. On unless set to false.
    watch_file: Option<bool>,
}

impl FileDiscovery {
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Reads the file once.
    pub fn read(&self) -> Result<EndpointsFile, Diagnostic> {
        EndpointsFile::parse(&Source::read(&self.path)?)
    }

    /// Reads the file, which has to be good, and then each good version of it that follows.
    pub fn start(self, rejected: IntCounter) -> anyhow::Result<watch::Receiver<Vec<Target>>> {
        let first = Source::read(&self.path)?;
        let (sender, receiver) = watch::channel(targets_of(EndpointsFile::parse(&first)?));
        if self.watch_file.unwrap_or(true) {
            let mut versions = Versions::new(first);
            let watch = move || {
                while !sender.is_closed() {
                    std::thread::sleep(POLL_INTERVAL);
                    match versions.observe(Source::read(&self.path)) {
                        Some(Ok(file)) => drop(sender.send(targets_of(file))),
                        Some(Err(error)) => {
                            rejected.inc();
                            tracing::error!("keeping the last good endpoints: {error}");
                        }
                        None => {}
                    }
                }
            };
            std::thread::Builder::new().name("file-discovery".into()).spawn(watch)?;
        }
        Ok(receiver)
    }
}

fn targets_of(file: EndpointsFile) -> Vec<Target> {
    for warning in &file.warnings {
        tracing::warn!("{warning}");
    }
    file.targets
}

/// Decides which readings of the file to act on.
struct Versions {
    last_good: Source,
    last_read: Result<Source, Diagnostic>,
    judged: bool,
}

impl Versions {
    fn new(first: Source) -> Self {
        Self { last_read: Ok(first.clone()), last_good: first, judged: true }
    }

    /// Gives a verdict on each version once, when it has been read twice running: a file that is
    /// still being written may parse and yet lack endpoints.
    fn observe(
        &mut self,
        read: Result<Source, Diagnostic>,
    ) -> Option<Result<EndpointsFile, Diagnostic>> {
        if read != self.last_read {
            (self.last_read, self.judged) = (read, false);
            return None;
        }
        let judged = std::mem::replace(&mut self.judged, true);
        (!judged).then(|| self.judge(read?))
    }

    fn judge(&mut self, source: Source) -> Result<EndpointsFile, Diagnostic> {
        let file = EndpointsFile::parse(&source)?;
        // A writer that died can leave valid YAML behind: `port: 80` where `port: 8000` was meant.
        let mid_line = !source.bytes().ends_with(b"\n");
        if let Some([next, ..]) = self.last_good.bytes().strip_prefix(source.bytes())
            && mid_line
            && !next.is_ascii_whitespace()
        {
            return Err(source.problem("is the last good file cut off in mid-line; if that is meant, end it with a newline"));
        }
        self.last_good = source;
        Ok(file)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE: &str = "endpoints:\n- address: a\n  port: 8000\n";
    const TWO: &str = "endpoints:\n- address: a\n  port: 8000\n- address: b\n  port: 8000\n";

    /// The verdict after each reading: the number of endpoints, `!` for a rejection, `.` for none.
    fn verdicts(readings: &[&str]) -> String {
        let mut versions = Versions::new(Source::new("e", TWO));
        let verdict = |text: &&str| match versions.observe(Ok(Source::new("e", *text))) {
            Some(Ok(file)) => file.targets.len().to_string(),
            Some(Err(_)) => "!".into(),
            None => ".".into(),
        };
        readings.iter().map(verdict).collect()
    }

    #[test]
    fn a_version_applies_once_it_has_settled() {
        assert_eq!(verdicts(&[TWO, ONE, ONE, ONE]), "..1.");
        assert_eq!(verdicts(&[ONE.trim_end(), ONE.trim_end()]), ".1");
    }

    #[test]
    fn a_file_caught_while_being_written_is_never_applied() {
        assert_eq!(verdicts(&["", ONE, TWO, TWO]), "...2");
    }

    #[test]
    fn a_file_left_cut_anywhere_within_an_entry_is_rejected_once() {
        for length in
            (0..TWO.len() - 1).filter(|&length| TWO[..length].trim_end() != ONE.trim_end())
        {
            let cut = &TWO[..length];
            assert_eq!(verdicts(&[cut, cut, cut]), ".!.", "{cut:?}");
        }
    }
}
