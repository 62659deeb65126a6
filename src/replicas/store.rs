//! The pool's two streams in Valkey. One round trip reads what is new and appends to them.

use std::collections::VecDeque;
use std::time::Duration;

use redis::streams::StreamReadReply;
use redis::{Connection, Value};

use super::Syncer;

const TIMEOUT: Duration = Duration::from_secs(1);
/// The streams of a pool that has gone are deleted after this many seconds.
const TIME_TO_LIVE: u32 = 3600;
const FIELD: &str = "r";
/// Records to read from each stream at once.
const PAGE: usize = 256;
/// Counts are read within an interval or two, and never again.
const COUNTS_KEPT: usize = 1000;
/// The stream of prompts is trimmed in this many steps.
const MARKS: usize = 32;
/// What Valkey needs for a record, besides its bytes.
const RECORD_OVERHEAD: u64 = 32;
const BEGINNING: &str = "0-0";

/// Records of the two kinds.
#[derive(Default)]
pub(super) struct Batch {
    pub(super) counts: Vec<Vec<u8>>,
    pub(super) prompts: Vec<Vec<u8>>,
}

impl Batch {
    pub(super) fn bytes(&self) -> u64 {
        self.counts.iter().chain(&self.prompts).map(|it| it.len() as u64).sum()
    }
}

/// Valkey trims by id or by count, so each replica measures the stream as it reads it.
#[derive(Default)]
struct History {
    marks: VecDeque<String>,
    bytes_since_mark: u64,
}

impl History {
    fn note(&mut self, id: &str, bytes: usize, limit: u64) {
        let step = (limit / MARKS as u64).max(1);
        self.bytes_since_mark += bytes as u64 + RECORD_OVERHEAD;
        let steps = (self.bytes_since_mark / step).min(MARKS as u64) as usize;
        self.bytes_since_mark %= step;
        self.marks.extend(std::iter::repeat_with(|| id.to_owned()).take(steps));
        self.marks.drain(..self.marks.len().saturating_sub(MARKS));
    }

    fn oldest_to_keep(&self) -> &str {
        self.marks.front().filter(|_| self.marks.len() == MARKS).map_or(BEGINNING, String::as_str)
    }
}

pub(super) struct Store {
    syncer: Syncer,
    connection: Option<Connection>,
    counts_key: String,
    prompts_key: String,
    /// `None` until we have written: older counts are of no use.
    counts_cursor: Option<String>,
    prompts_cursor: String,
    history: History,
}

/// The store's time when it took the record with this id.
fn millis(id: &str) -> Option<u64> {
    id.split('-').next()?.parse().ok()
}

impl Store {
    pub(super) fn new(syncer: Syncer, scope: &str) -> anyhow::Result<Self> {
        // A secret that is missing is a mistake in the deployment, unlike a store that is down.
        syncer.client()?;
        Ok(Self {
            syncer,
            connection: None,
            counts_key: format!("podpick:{{{scope}}}:counts"),
            prompts_key: format!("podpick:{{{scope}}}:prompts"),
            counts_cursor: None,
            prompts_cursor: BEGINNING.into(),
            history: History::default(),
        })
    }

    fn connect(&mut self) -> anyhow::Result<Connection> {
        let connection = self.syncer.client()?.get_connection_with_timeout(TIMEOUT)?;
        connection.set_read_timeout(Some(TIMEOUT))?;
        connection.set_write_timeout(Some(TIMEOUT))?;
        self.counts_cursor = None;
        Ok(connection)
    }

    /// Returns the new records, and whether there are more.
    pub(super) fn exchange(&mut self, ours: &Batch) -> anyhow::Result<(Batch, bool)> {
        let mut connection = self.connection.take().map_or_else(|| self.connect(), Ok)?;
        // Nothing can come between what we read and what we write, so ours need not be read back.
        let mut commands = redis::pipe();
        commands.atomic().cmd("XREAD");
        commands.arg(("COUNT", PAGE, "STREAMS", &self.counts_key, &self.prompts_key));
        commands.arg((self.counts_cursor.as_deref().unwrap_or("$"), &self.prompts_cursor));
        let streams = [
            (&self.prompts_key, &ours.prompts, ("MINID", self.history.oldest_to_keep().to_owned())),
            (&self.counts_key, &ours.counts, ("MAXLEN", COUNTS_KEPT.to_string())),
        ];
        for (key, records, (bound, limit)) in streams {
            for record in records {
                commands.cmd("XADD").arg((key, bound, &limit, "*", FIELD, record));
                commands.cmd("EXPIRE").arg((key, TIME_TO_LIVE)).ignore();
            }
        }
        let mut replies = commands.query::<Vec<Value>>(&mut connection)?.into_iter();
        let news: Option<StreamReadReply> =
            redis::from_redis_value(replies.next().unwrap_or(Value::Nil))?;
        let ids = replies.map(redis::from_redis_value).collect::<Result<Vec<String>, _>>()?;
        self.connection = Some(connection);
        let (batch, has_more) = self.take(news.unwrap_or_default());
        for (number, id) in ids.into_iter().enumerate() {
            self.note_written(id, ours.prompts.get(number).map(Vec::len), has_more);
        }
        Ok((batch, has_more))
    }

    /// `prompt_bytes` is `None` for a record of counts.
    fn note_written(&mut self, id: String, prompt_bytes: Option<usize>, is_behind: bool) {
        // The stream is a new one, on a server whose clock is behind the last one's.
        if millis(&id) < millis(&self.prompts_cursor) {
            (self.prompts_cursor, self.history) = (id.clone(), History::default());
        }
        match prompt_bytes {
            Some(bytes) if !is_behind => {
                self.history.note(&id, bytes, self.syncer.history_bytes.0);
                self.prompts_cursor = id;
            }
            None if !is_behind || self.counts_cursor.is_none() => self.counts_cursor = Some(id),
            _ => {}
        }
    }

    fn take(&mut self, news: StreamReadReply) -> (Batch, bool) {
        let (mut batch, mut has_more) = (Batch::default(), false);
        for stream in news.keys {
            has_more |= stream.ids.len() == PAGE;
            for mut entry in stream.ids {
                let record =
                    entry.map.remove(FIELD).and_then(|it| redis::from_redis_value(it).ok());
                let record: Vec<u8> = record.unwrap_or_default();
                if stream.key == self.counts_key {
                    self.counts_cursor = Some(entry.id);
                    batch.counts.push(record);
                } else {
                    self.history.note(&entry.id, record.len(), self.syncer.history_bytes.0);
                    self.prompts_cursor = entry.id;
                    batch.prompts.push(record);
                }
            }
        }
        (batch, has_more)
    }
}
