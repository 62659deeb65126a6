//! Several pickers that share a real Valkey.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use podpick::sim::EngineOptions;
use podpick::sim::envoy::Envoy;
use podpick::sim::fleet::{self, Fleet, config_flag};
use podpick::sim::picker::endpoint_flags;
use podpick::sim::pod::Pod;
use podpick::sim::process::{Process, Signal, free_address};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::cluster::Release;
use crate::command_line::podpick;
use crate::support::requests::{Answer, Call, Traffic, unrelated};
use crate::support::{ENVOY, NO_POD, PODPICK, Picker, eventually, tool, within};

async fn valkey(address: SocketAddr, flags: &[&str]) -> Process {
    fleet::valkey(&tool(&["tool.sh", "valkey-server"]), address, flags).await.unwrap()
}

fn ask<T: redis::FromRedisValue>(store: SocketAddr, command: &[&str]) -> T {
    let mut connection = redis::Client::open(format!("redis://{store}")).unwrap();
    redis::cmd(command[0]).arg(&command[1..]).query(&mut connection).unwrap()
}

/// What it counts of every replica's requests.
async fn load(picker: &Picker) -> u64 {
    (gauge(picker, "podpick_inflight_requests").await
        + gauge(picker, "podpick_other_replicas_requests").await) as u64
}

async fn gauge(picker: &Picker, name: &str) -> f64 {
    picker.metric(name, &[]).await
}

struct Rig {
    envoy: Envoy,
    pickers: Vec<Picker>,
    pods: Vec<Pod>,
    store: SocketAddr,
    valkey: Process,
    flags: Vec<String>,
}

impl Rig {
    async fn start(count: usize) -> Self {
        let options = EngineOptions { models: vec!["small".into()], ..Default::default() };
        let (pods, store) = (Pod::start_many(4, &options).await.unwrap(), free_address().unwrap());
        let (valkey, addresses) =
            (valkey(store, &[]).await, pods.iter().map(|it| it.address).collect::<Vec<_>>());
        let flag = [config_flag(json!({}), Some(store))];
        let Fleet { envoy, pickers } =
            Fleet::start((&ENVOY, Path::new(PODPICK)), count, &addresses, &flag).await.unwrap();
        let pickers: Vec<_> =
            pickers.into_iter().map(|(process, at)| Picker { process, at }).collect();
        let rig = Self {
            envoy,
            pickers,
            pods,
            store,
            valkey,
            flags: [endpoint_flags(&addresses), flag.into()].concat(),
        };
        rig.all_see("podpick_replicas", count as f64).await;
        rig
    }

    async fn all_see(&self, name: &str, expected: f64) {
        for picker in &self.pickers {
            eventually(expected, async || gauge(picker, name).await).await;
        }
    }

    async fn all_count(&self, expected: u64) {
        for picker in &self.pickers {
            eventually(expected, async || load(picker).await).await;
        }
    }

    async fn hold(&self, count: usize) -> JoinSet<Answer> {
        let held = || self.pods.iter().map(Pod::held).sum::<usize>();
        let expected = held() + count;
        let running = Call::chat("small").held_at("body").spawn(count, self.envoy.address);
        eventually(expected, async || held()).await;
        running
    }

    async fn finish(&self, running: JoinSet<Answer>) {
        self.pods.iter().for_each(Pod::release);
        running.join_all().await.iter().for_each(|it| it.assert_whole_stream(3));
        self.all_count(0).await;
    }
}

#[tokio::test]
async fn three_pickers_place_conversations_as_well_as_one() {
    let options = EngineOptions { first_token_ms: 100, ..Default::default() };
    let (pods, store) = (Pod::start_many(4, &options).await.unwrap(), free_address().unwrap());
    let (_valkey, addresses) =
        (valkey(store, &[]).await, pods.iter().map(|it| it.address).collect::<Vec<_>>());
    let converse = async |count, store| {
        let flags = [config_flag(json!({}), store)];
        let fleet = Fleet::start((&ENVOY, Path::new(PODPICK)), count, &addresses, &flags).await;
        fleet.unwrap().converse().await.unwrap()
    };
    let seen = [converse(1, None).await, converse(3, Some(store)).await, converse(3, None).await];
    let [one, sharing, apart] = &seen;
    assert!(one.hit_rate > 0.8 && sharing.hit_rate > one.hit_rate - 0.03, "{seen:?}");
    assert!(sharing.busiest as f64 <= 1.1 * one.busiest as f64, "{seen:?}");
    assert!(apart.hit_rate < one.hit_rate - 0.03, "{seen:?}");
}

#[tokio::test]
async fn status_sets_each_replicas_count_and_the_others_beside_the_engines() {
    let rig = Rig::start(3).await;
    let running = rig.hold(12).await;
    rig.all_count(12).await;
    for picker in &rig.pickers {
        let sums = async || {
            let (_, status) = podpick(&["status", &format!("--admin-address={}", picker.at.admin)]);
            let rows: Vec<Vec<_>> =
                status.lines().skip(2).take(5).map(|it| it.split_whitespace().collect()).collect();
            ["OURS", "OTHERS", "RUNNING"].map(|title| {
                let column = rows[0].iter().position(|it| *it == title).unwrap();
                rows[1..].iter().filter_map(|row| row[column].parse::<u32>().ok()).sum::<u32>()
            })
        };
        eventually([4, 8, 12], sums).await;
    }
    rig.finish(running).await;
}

#[tokio::test]
async fn a_killed_picker_fails_no_request_and_its_load_expires() {
    let mut rig = Rig::start(3).await;
    let running = rig.hold(30).await;
    rig.all_count(30).await;
    let traffic = Traffic::start(rig.envoy.address);
    traffic.advance(30).await;
    drop(rig.pickers.pop());
    let replicas = async || gauge(&rig.pickers[0], "podpick_replicas").await;
    within(Duration::from_secs(10), 2.0, replicas).await;
    traffic.advance(30).await;
    traffic.finish().await;
    rig.all_count(20).await;
    rig.finish(running).await;
}

#[tokio::test]
async fn a_store_that_is_flushed_frozen_or_killed_fails_no_request_and_counts_converge() {
    let mut rig = Rig::start(3).await;
    let mut running = rig.hold(12).await;
    for (held, fault) in [(15, "flush"), (18, "freeze"), (21, "kill")] {
        let traffic = Traffic::start(rig.envoy.address);
        traffic.advance(20).await;
        match fault {
            "flush" => ask(rig.store, &["FLUSHALL"]),
            "freeze" => rig.valkey.signal(Signal::SIGSTOP).unwrap(),
            _ => rig.valkey.signal(Signal::SIGKILL).unwrap(),
        }
        if fault != "flush" {
            rig.all_see("podpick_store_up", 0.0).await;
            rig.all_see("podpick_replicas", 1.0).await;
        }
        let more = rig.hold(3).await;
        running.spawn(async { more.join_all().await.remove(0) });
        traffic.advance(20).await;
        match fault {
            "freeze" => rig.valkey.signal(Signal::SIGCONT).unwrap(),
            "kill" => rig.valkey = valkey(rig.store, &[]).await,
            _ => {}
        }
        rig.all_see("podpick_store_up", 1.0).await;
        traffic.finish().await;
        rig.all_count(held).await;
    }
    rig.finish(running).await;
}

#[tokio::test]
async fn a_new_replica_knows_earlier_prompts_when_it_is_ready_and_the_store_holds_no_text() {
    let rig = Rig::start(1).await;
    let text = unrelated(4000);
    for turns in [vec![text.clone()], vec![unrelated(9000)]] {
        let call =
            Call::conversation(&turns).header("x-llm-d-inference-fairness-id", "tenant-name");
        call.send(rig.envoy.address).await.assert_whole_stream(3);
    }
    let mut keys: Vec<String> = Vec::new();
    eventually(2, async || {
        keys = ask(rig.store, &["KEYS", "podpick:{default/default}:*"]);
        keys.len()
    })
    .await;
    let running = rig.hold(1).await;
    tokio::time::sleep(Duration::from_millis(500)).await;
    let start = async |more: &[&str]| {
        let picker = Picker::start(
            &[&rig.flags.iter().map(String::as_str).collect::<Vec<_>>(), more].concat(),
        )
        .await;
        eventually(true, async || {
            Call::get("/api/ready").send(picker.at.admin).await.json()["ready"] == true
        })
        .await;
        picker
    };
    let blocks = async |picker| gauge(picker, "llm_d_epp_prefix_indexer_size").await;
    let (newcomer, stranger) = (start(&[]).await, start(&["--pool-name=other"]).await);
    assert!(blocks(&newcomer).await > 50.0);
    assert_eq!(
        [blocks(&newcomer).await, blocks(&stranger).await],
        [blocks(&rig.pickers[0]).await, 0.0]
    );
    assert_eq!([load(&newcomer).await, load(&stranger).await], [1, 0]);
    rig.finish(running).await;

    for key in &keys {
        let records: Vec<redis::Value> = ask(rig.store, &["XRANGE", key, "-", "+"]);
        let bytes =
            |value| redis::from_redis_value::<(String, (String, Vec<u8>))>(value).unwrap().1.1;
        let stored =
            String::from_utf8_lossy(&records.into_iter().flat_map(bytes).collect::<Vec<_>>())
                .into_owned();
        assert!(
            [&text[..8], "small", "tenant-name", "127.0.0.1"].iter().all(|it| !stored.contains(it))
        );
        assert!(ask::<i64>(rig.store, &["TTL", key]) > 0);
    }
}

#[tokio::test]
async fn the_history_stays_within_its_size() {
    let (pod, store) = (crate::support::pod("a").await, free_address().unwrap());
    let _valkey = valkey(store, &[]).await;
    let parameters = json!({"url": format!("valkey://{store}"), "historyBytes": "64Ki"});
    let flags = [config_flag(
        json!({"plugins": [{"type": "valkey-syncer", "parameters": parameters}]}),
        None,
    )];
    let fleet =
        Fleet::start((&ENVOY, Path::new(PODPICK)), 1, &[pod.address], &flags).await.unwrap();
    // 3 KiB of hashes each.
    let call = Call::new(
        "POST",
        "/v1/completions",
        json!({"model": "sim", "prompt": unrelated(100_000)}).to_string(),
    );
    for _ in 0..100 {
        assert_eq!(call.clone().send(fleet.envoy.address).await.status, 200);
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    let used: u64 =
        ask(store, &["MEMORY", "USAGE", "podpick:{default/default}:prompts", "SAMPLES", "0"]);
    assert!((50 << 10..150 << 10).contains(&used), "{used}");
}

#[tokio::test]
async fn the_password_and_certificates_come_from_files_and_a_refusal_does_not_stop_routing() {
    let (folder, store) = (tempfile::tempdir().unwrap(), free_address().unwrap());
    let path = |name: &str| folder.path().join(name).to_str().unwrap().to_owned();
    let pair = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let [certificate, key, password] = ["tls.crt", "tls.key", "password"].map(path);
    fs::write(&certificate, pair.cert.pem()).unwrap();
    fs::write(&key, pair.signing_key.serialize_pem()).unwrap();
    fs::write(&password, "stale\n").unwrap();
    let port = store.port().to_string();
    let flags = [
        "--port",
        "0",
        "--tls-port",
        &port,
        "--requirepass",
        "s3cret",
        "--tls-cert-file",
        &certificate,
        "--tls-key-file",
        &key,
        "--tls-ca-cert-file",
        &certificate,
    ];
    let _valkey = valkey(store, &flags).await;
    let parameters = json!({
        "url": format!("rediss://{store}"), "passwordFile": password,
        "caCertPath": certificate, "clientCertPath": certificate, "clientKeyPath": key,
    });
    let config = config_flag(
        json!({"plugins": [{"type": "valkey-syncer", "parameters": parameters}]}),
        None,
    );
    let picker = Picker::start(&[&NO_POD, &config]).await;
    eventually(true, async || {
        Call::get("/api/ready").send(picker.at.admin).await.json()["ready"] == true
    })
    .await;
    assert_eq!(gauge(&picker, "podpick_store_up").await, 0.0);
    fs::write(&password, "s3cret\r\n").unwrap();
    eventually(1.0, async || gauge(&picker, "podpick_store_up").await).await;
    let log = picker.process.log();
    assert!(
        log.matches("WRONGPASS").count() == 1 && !log.contains("s3cret") && !log.contains("stale"),
        "{log}"
    );
}

#[tokio::test]
async fn with_a_store_the_chart_makes_every_replica_active() {
    let valkey = json!({"url": "rediss://valkey:6379", "secret": "store", "passwordKey": "password", "caKey": "ca.crt"});
    let config = json!({"plugins": [{"type": "queue-scorer"}]});
    let release =
        Release::install(json!({"replicas": 3, "valkey": valkey, "config": config})).await;
    let spec = &release.get("deployment/podpick").await["spec"];
    let pod = &spec["template"]["spec"];
    assert!(!pod["containers"][0]["args"].to_string().contains("leader"));
    assert_eq!(spec["strategy"]["rollingUpdate"]["maxUnavailable"], 0);
    assert_eq!(pod["volumes"][1]["secret"]["secretName"], "store");

    let text =
        release.get("configmap/podpick").await["data"]["podpick.yaml"].as_str().unwrap().to_owned();
    let source = podpick::yaml::Source::new("chart", text);
    let effective =
        podpick::config::Config::load(&source, &podpick::plugins::builtin()).unwrap().effective;
    assert_eq!(effective["dataLayer"]["crossReplicaSyncerPluginRef"], "valkey-syncer");
    assert_eq!(effective["plugins"][0]["type"], "queue-scorer");
    let mount = pod["containers"][0]["volumeMounts"][1]["mountPath"].as_str().unwrap();
    let parameters: &Value = &effective["plugins"][1]["parameters"];
    assert_eq!(parameters["passwordFile"], format!("{mount}/password"));
    assert_eq!(parameters["caCertPath"], format!("{mount}/ca.crt"));
}
