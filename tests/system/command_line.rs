//! `podpick check`, help and completions, and start-up with bad flags or configs.

use std::fs;
use std::net::TcpListener;
use std::process::Command;

use tempfile::TempDir;

use crate::support::{CONFIG_HEADER, NO_POD, PODPICK};

/// The exit code and all the output.
pub fn podpick(arguments: &[&str]) -> (i32, String) {
    let output = Command::new(PODPICK)
        .args(arguments)
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stderr, output.stdout].concat()).unwrap(),
    )
}

pub fn discovering(path: impl std::fmt::Debug) -> String {
    format!("{CONFIG_HEADER}plugins: [{{type: file-discovery, parameters: {{path: {path:?}}}}}]")
}

#[test]
fn the_shipped_configs_pass_the_check() {
    for file in [
        "config/demo.yaml",
        "config/least-loaded.yaml",
        "config/by-label-and-model.yaml",
        "config/many-models.yaml",
    ] {
        let expected = (0, format!("{file}: ok\nconfig/endpoints.yaml: ok, endpoints: 4\n"));
        assert_eq!(podpick(&["check", file]), expected);
        assert_eq!(podpick(&["check", "--config-file", file]), expected);
    }
    for name in ["conformance", "priority", "spread", "scale-in", "findings"] {
        let file = format!("config/{name}.yaml");
        assert_eq!(podpick(&["check", &file]), (0, format!("{file}: ok\n")));
    }
    for file in ["config/cache-aware.yaml", "config/prefill-decode.yaml"] {
        assert_eq!(podpick(&["check", file]), (0, format!("{file}: ok\n")));
        let (_, effective) = podpick(&["check", "--effective", file]);
        assert!(effective.contains("type: approx-prefix-cache-producer"), "{effective}");
        assert_eq!(podpick(&["check", "--effective", "--config-text", &effective]), (0, effective));
    }
}

#[test]
fn check_and_start_up_give_the_same_one_line_error() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("picker.yaml").display().to_string();
    fs::write(&file, format!("{CONFIG_HEADER}plugins:\n- type: max-scor-picker\n")).unwrap();
    let expected = format!(
        "error: {file}:4:9: unknown plugin type `max-scor-picker`; the nearest valid name is `max-score-picker`\n"
    );
    assert_eq!(podpick(&["check", &file]), (1, expected.clone()));
    assert_eq!(podpick(&["--config-file", &file]), (1, expected));
}

#[test]
fn check_reads_the_endpoints_file_or_says_that_it_could_not() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("pods.yaml");
    let check = || podpick(&["check", "--config-text", &discovering(&file)]);
    assert!(
        matches!(check(), (0, output) if output.contains("pods.yaml does not exist here, so it was not checked"))
    );
    fs::write(&file, "endpoints:\n- address: 127.0.0.1\n  port: http\n").unwrap();
    assert!(
        matches!(check(), (1, output) if output.contains("pods.yaml:3:9: `http` is not a port"))
    );
}

#[test]
fn the_hash_follows_what_a_config_means_and_not_how_it_is_written() {
    let hash =
        |rest| podpick(&["check", "--hash", "--config-text", &format!("{CONFIG_HEADER}{rest}")]);
    let plain = hash("plugins: [{type: load-aware-scorer}]");
    assert_eq!(
        hash("plugins: # a note\n- {type: load-aware-scorer, parameters: {threshold: 128}}"),
        plain
    );
    assert_ne!(hash("plugins: [{type: load-aware-scorer, parameters: {threshold: 5}}]"), plain);
}

#[test]
fn each_command_has_examples_and_bash_completes_it() {
    let (_, help) = podpick(&["--help"]);
    let listed = help.lines().skip_while(|it| *it != "Commands:").take_while(|it| !it.is_empty());
    let names = listed.filter_map(|it| it.strip_prefix("  ")?.split(' ').next());
    let names: Vec<_> = names.filter(|it| !["", "help"].contains(it)).collect();
    assert_eq!(names, ["status", "explain", "check", "schema", "completions"]);
    for name in names {
        let (_, help) = podpick(&[name, "--help"]);
        assert!(
            help.split_once("Examples:").unwrap().1.contains(&format!("podpick {name}")),
            "{help}"
        );
    }
    let script = r#"source <("$0" completions bash); COMP_WORDS=(podpick explain --b); COMP_CWORD=2
        _podpick podpick --b explain; echo "${COMPREPLY[@]}""#;
    assert_eq!(
        Command::new("bash").args(["-c", script, PODPICK]).output().unwrap().stdout,
        b"--body\n"
    );
    assert!(!podpick(&["completions", "bash"]).1.contains("--bench"));
    assert!(matches!(podpick(&["completions", "dos"]), (2, output) if output.contains("zsh")));
}

#[test]
fn a_bad_start_up_stops_with_its_cause() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = format!("--grpc-port={}", taken.local_addr().unwrap().port());
    let (missing, shipped) =
        (discovering("no-such.yaml"), "--config-file=config/least-loaded.yaml");
    let cases: [(&[&str], &str); 12] = [
        (&[&NO_POD, "--admin-host=pod:9091"], "without a scheme or a port"),
        (&["--lora-info-metric=a"], "set `engineConfigs`"),
        (&[&NO_POD, "--cert-path=no-such"], "cannot read certificates from no-such/tls.crt"),
        (&[], "no endpoints: pass --endpoint HOST:PORT"),
        (&["--endpoint=pod"], "expected HOST:PORT"),
        (&["--endpont=127.0.0.1:1"], "a similar argument exists: '--endpoint'"),
        (&["--endpoint=127.0.0.1:1", "--max-body-size=big"], "expected a size above 0"),
        (&["--endpoint=127.0.0.1:1", &taken], "(--grpc-port): Address already in use"),
        (&["--endpoint=127.0.0.1:1", shipped], "--endpoint cannot be used with"),
        (&["--config-text=a", shipped], "cannot be used with"),
        (&["--config-file=no-such.yaml"], "no-such.yaml: cannot be read"),
        (&["--config-text", &missing], "no-such.yaml: cannot be read"),
    ];
    for (arguments, cause) in cases {
        let (code, output) = podpick(&[&["--bind-address=127.0.0.1"], arguments].concat());
        assert!(code != 0 && output.starts_with("error: ") && output.contains(cause), "{output}");
    }
}
