//! Times what a decision record adds to a request.

use std::sync::Arc;
use std::time::Instant;

use super::picking::scheduler;
use super::{Report, Target, time};
use crate::observe::{Attempt, Decisions, Record};
use crate::prefix::Tokens;
use crate::schedule::{Request, Trace};
use crate::sim::{CHART_CONFIG, table};

/// Picks in each timing, which make the clock's own cost negligible.
const BATCH: u32 = 100;

pub(super) fn run(report: &mut Report) -> anyhow::Result<()> {
    let mut table = table(&["Decision records, µs", "Pick", "Recorded", "Added", "Target"]);
    for (pods, target) in [(8, 0.6), (1000, 5.0)] {
        let name = format!("record a pick among {pods} pods");
        if !report.wants(&name) {
            continue;
        }
        let (scheduler, decisions) = (scheduler(pods, CHART_CONFIG)?, Arc::<Decisions>::default());
        let id = ("x-request-id", "0b5c7e1e-6f0a-4c52-9d3e-2f6b1a7c8d90");
        let headers = &[(":path", "/v1/chat/completions"), id].into_iter().collect();
        let (request, mut tokens) =
            (Request { model: "sim", headers, ..Request::default() }, Tokens::keeping(256));
        tokens.push_ids(0..256);
        let (prompt, arrived) = (&scheduler.prepare(&request, &tokens, b""), Instant::now());
        let request = Request { prompt, ..request };
        let plain = || scheduler.pick(request, &mut Trace::default()).map(drop);
        // The router's steps, from the request's arrival to its end.
        let recorded = || {
            let entry = decisions.open(Record::new(&request, None, arrived), headers);
            let mut trace = Trace::with_notes();
            let pick = scheduler.pick(request, &mut trace)?;
            let pod = pick.primary.lease.endpoint();
            entry.update(|record| {
                record.attempted(Attempt {
                    notes: trace.notes.unwrap_or_default(),
                    ..Attempt::default()
                });
                record.sent_to(pod);
            });
            entry.update(|record| record.answered(200, pod));
            Ok(())
        };
        recorded()?;
        let [plain, recorded] = [&plain as &dyn Fn() -> _, &recorded].map(|pick| {
            let batch = time(|| (), |()| (0..BATCH).try_for_each(|_| pick()));
            (batch / BATCH).as_secs_f64() * 1e6
        });
        let target = report.judge(&name, recorded - plain, Some(Target::AtMost(target)));
        let figures = [plain, recorded, recorded - plain].map(|it| format!("{it:.2}"));
        table.add_row([name].into_iter().chain(figures).chain([target]));
    }
    report.tables.push(table);
    Ok(())
}
