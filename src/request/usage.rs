//! Reads token counts from a response as its bytes pass, in a few bytes of state.

use super::sse::{Events, Part};

/// What the engine says a request took. Zero where it has not said.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// The whole prompt, cached or not.
    pub input: u64,
    pub output: u64,
    pub cached: Option<u64>,
}

impl Usage {
    fn merge(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        let cached = combine(self.cached.unwrap_or(0), other.cached.unwrap_or(0));
        Self {
            input: combine(self.input, other.input),
            output: combine(self.output, other.output),
            cached: self.cached.or(other.cached).and(Some(cached)),
        }
    }
}

/// Takes a response in any pieces.
#[derive(Debug)]
pub struct UsageReader {
    events: Option<Events>,
    json: Documents,
}

impl UsageReader {
    /// For server-sent events if `is_stream`, and otherwise for one JSON document.
    pub fn new(is_stream: bool) -> Self {
        Self { events: is_stream.then(Events::default), json: Documents::default() }
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        let Some(events) = &mut self.events else { return self.json.feed(bytes) };
        events.feed(bytes, |part| match part {
            Part::Data(data) => self.json.feed(data),
            // A broken event does not spill into the next.
            Part::EndOfEvent => self.json.current = Document::default(),
        });
    }

    /// Of the documents that have been read whole.
    pub fn usage(&self) -> Usage {
        self.json.usage
    }
}

/// What a value means, from the keys that lead to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Place {
    /// A response or an event. SGLang answers a batch with a list of them.
    #[default]
    Top,
    /// The response or message within an event.
    Nested,
    Usage,
    Details,
    Prompt,
    Input,
    Output,
    Cached,
    /// Anthropic's API counts these two apart from its input.
    CacheRead,
    CacheWritten,
    Other,
}

impl Place {
    fn member(self, key: &[u8]) -> Self {
        match (self, key) {
            (Self::Top, b"response" | b"message") => Self::Nested,
            (Self::Top | Self::Nested, b"usage" | b"meta_info") => Self::Usage,
            (Self::Usage, b"prompt_tokens_details" | b"input_tokens_details") => Self::Details,
            (Self::Usage, b"prompt_tokens") => Self::Prompt,
            (Self::Top, b"tokens_evaluated") => Self::Prompt,
            (Self::Top, b"tokens_predicted") => Self::Output,
            (Self::Usage, b"input_tokens") => Self::Input,
            (Self::Usage, b"completion_tokens" | b"output_tokens") => Self::Output,
            (Self::Usage | Self::Details, b"cached_tokens") => Self::Cached,
            (Self::Usage, b"cache_read_input_tokens") => Self::CacheRead,
            (Self::Usage, b"cache_creation_input_tokens") => Self::CacheWritten,
            _ => Self::Other,
        }
    }
}

#[derive(Debug, Default)]
struct Documents {
    usage: Usage,
    current: Document,
}

#[derive(Debug, Default)]
struct Document {
    /// Of the responses that have ended, which are several in a batch.
    usage: Usage,
    /// By place, for the response being read.
    counts: [Option<u64>; Place::Other as usize],
    depth: usize,
    /// The places of the open objects and arrays, as deep as any that matters.
    open: [Place; 6],
    /// The place of the value that comes next.
    next: Place,
    number: Option<u64>,
    in_string: bool,
    escaped: bool,
    /// The start of the latest string, which may turn out to be a key.
    key: [u8; 32],
    key_length: usize,
}

impl Documents {
    fn feed(&mut self, mut bytes: &[u8]) {
        let document = &mut self.current;
        while let Some((&byte, rest)) = bytes.split_first() {
            if document.in_string {
                bytes = document.read_string(bytes);
                continue;
            }
            bytes = rest;
            if document.step(byte) {
                // Streams repeat their running totals.
                self.usage = self.usage.merge(std::mem::take(document).usage, u64::max);
            }
        }
    }
}

impl Document {
    /// Returns what follows the part of a string that it has read.
    fn read_string<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        for (index, &byte) in bytes.iter().enumerate() {
            if byte == b'"' && !self.escaped {
                self.in_string = false;
                return &bytes[index + 1..];
            }
            self.escaped = byte == b'\\' && !self.escaped;
            if let Some(slot) = self.key.get_mut(self.key_length) {
                *slot = byte;
                self.key_length += 1;
            }
        }
        &[]
    }

    fn container(&self) -> Place {
        self.open.get(self.depth.wrapping_sub(1)).copied().unwrap_or(Place::Other)
    }

    /// Takes a byte outside any string. Returns whether it ended the document.
    fn step(&mut self, byte: u8) -> bool {
        if byte.is_ascii_digit() && self.next != Place::Other {
            let tens = self.number.unwrap_or(0).saturating_mul(10);
            self.number = Some(tens.saturating_add(u64::from(byte - b'0')));
            return false;
        }
        if let Some(number) = self.number.take() {
            self.counts[std::mem::replace(&mut self.next, Place::Other) as usize] = Some(number);
        }
        match byte {
            b'"' => (self.in_string, self.key_length) = (true, 0),
            b':' => self.next = self.container().member(&self.key[..self.key_length]),
            b'{' | b'[' => {
                let place = if self.depth == 0 { Place::Top } else { self.next };
                if let Some(slot) = self.open.get_mut(self.depth) {
                    *slot = place;
                }
                self.next = if self.depth == 0 { Place::Top } else { Place::Other };
                self.depth += 1;
            }
            b'}' | b']' if self.depth > 0 => {
                self.depth -= 1;
                let is_batch_entry = self.depth == 1 && self.open[1] == Place::Top;
                self.next = if is_batch_entry { Place::Top } else { Place::Other };
                if is_batch_entry || self.depth == 0 {
                    self.end_response();
                }
                return self.depth == 0;
            }
            b'-' => self.next = Place::Other,
            _ => {}
        }
        false
    }

    fn end_response(&mut self) {
        let counts = std::mem::take(&mut self.counts);
        let count = |place: Place| counts[place as usize];
        let parts = [Place::Input, Place::CacheRead, Place::CacheWritten].map(count);
        let input = parts.into_iter().flatten().fold(0, u64::saturating_add);
        let usage = Usage {
            input: count(Place::Prompt).unwrap_or(input),
            output: count(Place::Output).unwrap_or(0),
            cached: count(Place::Cached).or(count(Place::CacheRead)),
        };
        self.usage = self.usage.merge(usage, u64::saturating_add);
    }
}

#[cfg(test)]
mod tests;
