//! Logs a panic like any other error. A plugin's may come with every request.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::panic::PanicHookInfo;

pub(super) fn log(panic: &PanicHookInfo<'_>) {
    // A formatted message can quote the prompt, as that of a bad string slice does.
    let cause = panic.payload().downcast_ref::<&'static str>().copied();
    let backtrace =
        Some(Backtrace::capture()).filter(|it| it.status() == BacktraceStatus::Captured);
    tracing::error!(
        at = panic.location().map(display),
        cause,
        backtrace = backtrace.map(display),
        "a thread panicked"
    );
}

#[cfg(test)]
mod tests {
    use std::panic::catch_unwind;
    use std::process::Command;

    use serde_json::Value;

    use crate::cli::logging::{Form, LogFlags};

    /// The log and the hook are the whole process's, so this runs itself in another.
    #[test]
    fn panics_are_limited_json_lines_without_the_text_that_they_quote() {
        const IS_CHILD: &str = "PODPICK_TEST_CHILD";
        if std::env::var_os(IS_CHILD).is_some() {
            LogFlags { form: Form::Json, level: None, verbosity: None }.start();
            catch_unwind(|| panic!("fixed words")).unwrap_err();
            (0..50).for_each(|_| drop(catch_unwind(|| &"é secret prompt"[1..]).unwrap_err()));
            return;
        }
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]);
        let output = child.env_clear().env(IS_CHILD, "1").output().unwrap();
        let log = String::from_utf8(output.stderr).unwrap();
        let lines: Vec<Value> = log.lines().map(|it| serde_json::from_str(it).unwrap()).collect();
        assert_eq!((lines.len(), lines[0]["cause"].as_str()), (10, Some("fixed words")), "{log}");
        assert!(
            lines[1]["at"].as_str().unwrap().starts_with(file!()) && !log.contains("secret"),
            "{log}"
        );
    }
}
