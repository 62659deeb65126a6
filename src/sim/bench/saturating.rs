//! The highest rate of short requests, over gRPC directly.
//!
//! An HTTP/2 library would cost the driver as much as the picker spends, on the same cores. So it
//! writes the few frames itself. They are too small to need flow control on the way in.

use std::collections::HashMap;
use std::io::{BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use bytes::BufMut;

use super::Report;
use super::files::Files;
use super::script::{PATH, Step, script};
use crate::sim::envoy::Mode;
use crate::sim::picker::Addresses;
use crate::sim::pod::Pod;
use crate::sim::process::Process;
use crate::sim::prompt::next_prompt;
use crate::sim::{EngineOptions, chat_request, table};

const TIME: Duration = Duration::from_secs(5);
const STREAMS_AT_ONCE: u32 = 128;
const PROMPTS: usize = 50_000;

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RESET: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GO_AWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
/// On headers and data, the end of the stream. On the others, an acknowledgement.
const LAST_OR_ACK: u8 = 1;
const END_OF_HEADERS: u8 = 4;

fn put_frame(out: &mut Vec<u8>, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
    out.put_uint(payload.len() as u64, 3);
    out.put_slice(&[kind, flags]);
    out.put_u32(stream);
    out.put_slice(payload);
}

/// In HPACK: POST and http from the static table, then the authority, path and type as literals.
fn request_headers() -> Vec<u8> {
    let mut block = vec![0x83, 0x86];
    for (name, value) in [(&[1][..], "picker"), (&[4], PATH), (&[15, 16], "application/grpc")] {
        block.extend([name, &[value.len() as u8], value.as_bytes()].concat());
    }
    block
}

/// Runs scripts on one connection, each step after the reply to the last. Returns how many ended.
fn drive(address: SocketAddr, scripts: &[Vec<Step>]) -> anyhow::Result<usize> {
    let mut socket = TcpStream::connect(address)?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(TIME))?;
    let (mut replies, headers) =
        (BufReader::with_capacity(1 << 16, socket.try_clone()?), request_headers());
    let mut out = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec();
    put_frame(&mut out, SETTINGS, 0, 0, &[]);
    put_frame(&mut out, WINDOW_UPDATE, 0, 0, &(i32::MAX - 65_535).to_be_bytes());
    let (mut open, mut begun, mut payload, start) = (HashMap::new(), 0, Vec::new(), Instant::now());
    loop {
        while open.len() < STREAMS_AT_ONCE as usize && start.elapsed() < TIME {
            let (stream, steps) = (2 * begun as u32 + 1, &scripts[begun % scripts.len()]);
            put_frame(&mut out, HEADERS, END_OF_HEADERS, stream, &headers);
            put_frame(&mut out, DATA, 0, stream, &steps[0].0);
            open.insert(stream, steps[1..].iter());
            begun += 1;
        }
        if replies.buffer().is_empty() || open.is_empty() {
            socket.write_all(&out)?;
            out.clear();
        }
        if open.is_empty() {
            return Ok(begun);
        }
        let mut head = [0; 9];
        replies.read_exact(&mut head)?;
        let [a, b, c, kind, flags, stream @ ..] = head;
        payload.resize(u32::from_be_bytes([0, a, b, c]) as usize, 0);
        replies.read_exact(&mut payload)?;
        let (stream, is_flagged) = (u32::from_be_bytes(stream), flags & LAST_OR_ACK != 0);
        match (kind, open.get_mut(&stream)) {
            (DATA, Some(steps)) => match steps.next() {
                Some((message, _)) => put_frame(&mut out, DATA, 0, stream, message),
                None => {
                    put_frame(&mut out, DATA, LAST_OR_ACK, stream, &[]);
                    open.remove(&stream);
                }
            },
            (SETTINGS, _) if !is_flagged => put_frame(&mut out, SETTINGS, LAST_OR_ACK, 0, &[]),
            (PING, _) if !is_flagged => put_frame(&mut out, PING, LAST_OR_ACK, 0, &payload),
            (HEADERS, Some(_)) if is_flagged => bail!("the picker refused a request"),
            (RESET, Some(_)) | (GO_AWAY, _) => bail!("the picker gave up on a stream"),
            _ => {}
        }
    }
}

pub(super) async fn run(report: &mut Report) -> anyhow::Result<()> {
    let mut table =
        table(&["Short requests, lean, directly", "A second", "Cores that podpick got"]);
    for (name, cores, connections) in
        [("highest rate, one core", "0", 1), ("highest rate, two cores", "0,1", 2)]
    {
        if !report.wants(name) {
            continue;
        }
        let (pods, at) = (Pod::start_many(8, &EngineOptions::default()).await?, Addresses::free()?);
        let files = Files::new(
            &serde_json::json!({}),
            &pods.iter().map(|it| it.address).collect::<Vec<_>>(),
        )?;
        let mut command = Command::new("taskset");
        command
            .args(["--cpu-list", cores])
            .arg(report.flags.picker()?)
            .args(at.flags())
            .args(files.flags());
        let (picker, body) =
            (Process::start(&mut command, at.admin).await?, chat_request("sim", 1000, 1));
        let drivers = (0..connections).map(|_| {
            let scripts: Vec<_> =
                (0..PROMPTS).map(|_| script(Mode::Lean, &next_prompt(&body), b"")).collect();
            move || drive(at.grpc, &scripts)
        });
        let drivers: Vec<_> = drivers.collect();
        let (start, before, mut requests) = (Instant::now(), picker.cpu_time()?, 0);
        for driver in drivers.into_iter().map(tokio::task::spawn_blocking).collect::<Vec<_>>() {
            requests += driver.await??;
        }
        let (seconds, cpu) = (start.elapsed().as_secs_f64(), picker.cpu_time()? - before);
        let counted = at.metric("llm_d_epp_request_total").await?;
        ensure!(counted == requests as f64, "{name}: {counted} of {requests} were routed");
        table.add_row([
            name.into(),
            format!("{:.0}", requests as f64 / seconds),
            format!("{:.2}", cpu.as_secs_f64() / seconds),
        ]);
    }
    report.tables.push(table);
    Ok(())
}
