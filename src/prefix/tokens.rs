//! A request's prompts as tokens, real or estimated.

use memchr::memmem;
use xxhash_rust::xxh3::xxh3_64;

use super::{MediaEstimate, ids};
use crate::request::{Body, Headers, Kind};

/// Each token is kept as this many bytes, and the estimate takes this many bytes of text for one.
pub(super) const TOKEN_BYTES: usize = 4;
/// Later prompts of a batch are counted, but not matched.
const MAX_PROMPTS: usize = 256;
/// Whatever the config says, since a few bytes of media can stand for a million tokens.
const MAX_KEPT_TOKENS: usize = 2_000_000;

#[derive(Debug, Default)]
pub struct Tokens {
    /// The start of the prompts, one after another.
    kept: Vec<u8>,
    /// Where in `kept` each prompt but the last ends.
    ends: Vec<usize>,
    limit_bytes: usize,
    total_bytes: u64,
    pub has_media: bool,
    /// Whether they are the very ones that the engine will see.
    pub are_real: bool,
    /// For rendered tokens, what they would have been had rendering failed.
    pub estimate: Option<Box<Self>>,
}

impl Tokens {
    /// Keeps at most `limit` tokens, and counts them all.
    pub fn keeping(limit: usize) -> Self {
        Self { limit_bytes: limit.min(MAX_KEPT_TOKENS) * TOKEN_BYTES, ..Self::default() }
    }

    /// Needs no tokenizer. Token ids in the body are taken as they are.
    pub fn estimate(body: &Body, headers: &Headers, media: &MediaEstimate, limit: usize) -> Self {
        let mut tokens = Self::keeping(limit);
        tokens.kept.reserve(tokens.limit_bytes.min(body.plain().len()));
        tokens.are_real = true;
        let escapes = memmem::Finder::new(br"\u");
        for piece in body.prompt() {
            tokens.are_real &= matches!(piece.kind, Kind::Tokens | Kind::Next);
            match piece.kind {
                Kind::Text | Kind::Json => tokens.push_text(piece.bytes, &escapes),
                Kind::Tokens => tokens.push_ids(ids::read(piece.bytes)),
                Kind::Image => tokens.push_media(piece.bytes, media.image(piece.bytes)),
                Kind::Video => tokens.push_media(piece.bytes, media.video(headers)),
                Kind::Audio => tokens.push_media(piece.bytes, media.audio(piece.bytes)),
                Kind::Next => tokens.start_next_prompt(),
            }
        }
        tokens
    }

    pub fn count(&self) -> u64 {
        self.total_bytes.div_ceil(TOKEN_BYTES as u64)
    }

    pub(super) fn prompts(&self) -> impl Iterator<Item = &[u8]> {
        let starts = [0].into_iter().chain(self.ends.iter().copied());
        let ends = self.ends.iter().copied().chain([self.kept.len()]);
        starts.zip(ends).map(|(start, end)| &self.kept[start..end])
    }

    pub fn start_next_prompt(&mut self) {
        self.total_bytes = self.total_bytes.next_multiple_of(TOKEN_BYTES as u64);
        if self.ends.len() + 1 < MAX_PROMPTS {
            self.ends.push(self.kept.len());
        } else {
            self.limit_bytes = 0;
        }
    }

    pub fn push_ids(&mut self, ids: impl IntoIterator<Item = u32>) {
        for id in ids {
            self.total_bytes += TOKEN_BYTES as u64;
            match self.room() {
                TOKEN_BYTES.. => self.kept.extend_from_slice(&id.to_le_bytes()),
                room => self.kept.extend(id.to_le_bytes().into_iter().take(room)),
            }
        }
    }

    fn room(&self) -> usize {
        self.limit_bytes.saturating_sub(self.kept.len())
    }

    /// Text without escapes.
    pub fn push_plain(&mut self, bytes: &[u8]) {
        self.total_bytes += bytes.len() as u64;
        self.kept.extend_from_slice(&bytes[..bytes.len().min(self.room())]);
    }

    /// Clients differ in which characters they write as `\uXXXX`, at up to three times the length,
    /// so those are decoded. The short escapes are the same everywhere, and stay.
    fn push_text(&mut self, mut text: &[u8], escapes: &memmem::Finder<'_>) {
        while let Some(at) = escapes.find(text) {
            self.push_plain(&text[..at]);
            text = &text[at..];
            let units = text.as_chunks::<6>().0.iter().map_while(|escape| {
                let digits = str::from_utf8(escape.strip_prefix(br"\u")?).ok()?;
                u16::from_str_radix(digits, 16).ok()
            });
            let mut length = 0;
            for character in char::decode_utf16(units).map_while(Result::ok) {
                self.push_plain(character.encode_utf8(&mut [0; 4]).as_bytes());
                length += 6 * character.len_utf16();
            }
            if length == 0 {
                self.push_plain(&text[..2]);
            }
            text = &text[length.max(2)..];
        }
        self.push_plain(text);
    }

    /// A run of one token that stands for the content.
    fn push_media(&mut self, content: &[u8], count: u32) {
        self.has_media = true;
        let kept = self.room().div_ceil(TOKEN_BYTES).min(count as usize);
        let id = if kept > 0 { medium_token(content) } else { 0 };
        self.push_ids(std::iter::repeat_n(id, kept));
        self.total_bytes += (u64::from(count) - kept as u64) * TOKEN_BYTES as u64;
    }
}

/// Placeholders are the same for any medium, so a token made from its content stands in.
pub fn medium_token(content: &[u8]) -> u32 {
    xxh3_64(content) as u32
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::request::tests::body;

    fn estimate(text: &str, limit: usize) -> (u64, Vec<Vec<u8>>) {
        let tokens =
            Tokens::estimate(&body(text), &Headers::default(), &MediaEstimate::default(), limit);
        (tokens.count(), tokens.prompts().map(Vec::from).collect())
    }

    #[test]
    fn four_bytes_make_a_token_however_the_text_is_escaped() {
        let expected = (4, vec![r"é😀<\n\uZ\u".as_bytes().to_vec()]);
        assert_eq!(estimate(r#"{"prompt":"é😀<\n\uZ\u"}"#, 99), expected);
        assert_eq!(estimate(r#"{"prompt":"\u00e9\ud83d\ude00\u003c\n\uZ\u"}"#, 99), expected);
    }

    #[test]
    fn ids_are_taken_as_given_and_each_prompt_stands_alone() {
        assert_eq!(
            estimate(r#"{"prompt":[[1, 258],[3]]}"#, 99),
            (3, vec![vec![1, 0, 0, 0, 2, 1, 0, 0], vec![3, 0, 0, 0]])
        );
        assert_eq!(
            estimate(r#"{"prompt":["a","b"]}"#, 99),
            (2, vec![b"a".to_vec(), b"b".to_vec()])
        );
    }

    #[test]
    fn what_is_past_the_limit_is_counted_and_not_kept() {
        let (count, prompts) =
            estimate(r#"{"messages":[{"content":[{"text":"abcd"},{"image_url":"x"}]}]}"#, 3);
        assert_eq!((count, prompts[0].len()), (1 + 225, 12));
    }

    #[test]
    fn prompts_of_a_batch_past_the_limit_are_only_counted() {
        let batch = serde_json::json!({"prompt": vec!["abcd"; MAX_PROMPTS + 1]});
        let (count, prompts) = estimate(&batch.to_string(), 9999);
        assert_eq!((count, prompts), (257, vec![b"abcd".to_vec(); MAX_PROMPTS]));
    }

    #[test]
    fn media_cannot_fill_memory_when_there_is_no_limit() {
        let text = format!(r#"{{"messages":[{}]}}"#, [r#"{"video_url":"x"}"#; 30].join(","));
        let headers = [("x-llm-d-video-duration-seconds", "9999")].into_iter().collect();
        let tokens = Tokens::estimate(&body(text), &headers, &MediaEstimate::default(), usize::MAX);
        assert_eq!((tokens.count(), tokens.kept.len()), (30_000_000, 8_000_000));
    }
}
