//! Guesses how many tokens an image, a video or a sound becomes.

use base64::Engine;
use memchr::memmem;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::request::Headers;
use crate::values::NotNegative;

const PIXELS_PER_TOKEN: f64 = 1024.0;
/// No item counts for more, whatever a client says of it.
const MAX_TOKENS: f64 = 1_000_000.0;
/// A JPEG gives its size after its metadata, which may be this long in base64.
const IMAGE_HEAD_BYTES: usize = 96 << 10;
/// Speech models take 25 to 50 tokens a second, and a second of 16 kHz WAV is 43 KB in base64.
const AUDIO_BYTES_PER_TOKEN: f64 = 1024.0;

macro_rules! settings {
    ($($(#[$doc:meta])* $visibility:vis struct $name:ident $fields:tt)+) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
        #[serde(rename_all = "camelCase", deny_unknown_fields, default)]
        $visibility struct $name $fields
    )+};
}

settings! {
    pub struct MediaEstimate {
        image: Image,
        video: Video,
    }

    struct Image {
        /// Whether an image counts by its size, or the same as any other.
        mode: Mode,
        /// For an image whose size cannot be read. 0 means 640 × 360.
        default_resolution: Resolution,
        r#static: StaticImage,
        dynamic: Dynamic,
    }

    struct StaticImage {
        /// The tokens of each image.
        static_token: u32,
    }

    struct Dynamic {
        /// Pixels to a token. 0 means 1024.
        factor: NotNegative,
    }

    struct Resolution {
        width: NotNegative,
        height: NotNegative,
    }

    struct Video {
        /// Without the header `x-llm-d-video-resolution`. 0 means 640 × 360.
        default_resolution: Resolution,
        /// Seconds, without the header `x-llm-d-video-duration-seconds`. 0 means 10.
        default_duration: NotNegative,
        tokens_per_frame: TokensPerFrame,
        frames: Frames,
        /// 0 means no limit.
        max_video_tokens: NotNegative,
    }

    struct TokensPerFrame {
        /// Whether a frame counts by its size, or the same as any other.
        mode: Mode,
        r#static: StaticFrame,
        dynamic: Dynamic,
    }

    struct StaticFrame {
        num_tokens_per_frame: u32,
    }

    struct Frames {
        /// Whether frames are taken at a fixed rate, or one in so many.
        mode: FrameMode,
        min_frames: NotNegative,
        /// 0 means no limit.
        max_frames: NotNegative,
        sampled: Sampled,
        strided: Strided,
    }

    struct Sampled {
        /// Frames a second. 0 means 2.
        #[serde(rename = "sampleFPS")]
        sample_fps: NotNegative,
        /// Frames that share their tokens.
        temporal_patch_size: NotNegative,
    }

    struct Strided {
        /// Without the header `x-llm-d-video-fps`. 0 means 24.
        #[serde(rename = "defaultSourceFPS")]
        default_source_fps: NotNegative,
        /// One frame in this many is taken.
        frame_stride: NotNegative,
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
enum Mode {
    #[default]
    Dynamic,
    Static,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
enum FrameMode {
    #[default]
    Sampled,
    Strided,
}

impl Dynamic {
    fn tokens(&self, pixels: Option<f64>, default: &Resolution) -> f64 {
        let pixels = pixels.unwrap_or(default.width.or(640.0) * default.height.or(360.0));
        (pixels / self.factor.or(PIXELS_PER_TOKEN)).floor()
    }
}

fn bounded(tokens: f64) -> u32 {
    tokens.clamp(1.0, MAX_TOKENS) as u32
}

impl MediaEstimate {
    pub(super) fn image(&self, value: &[u8]) -> u32 {
        let Image { mode, default_resolution, r#static, dynamic } = &self.image;
        bounded(match mode {
            Mode::Static => r#static.static_token.into(),
            Mode::Dynamic => dynamic.tokens(pixels(value), default_resolution),
        })
    }

    pub(super) fn audio(&self, value: &[u8]) -> u32 {
        bounded(value.len() as f64 / AUDIO_BYTES_PER_TOKEN)
    }

    pub(super) fn video(&self, headers: &Headers) -> u32 {
        let Video {
            default_resolution,
            default_duration,
            tokens_per_frame,
            frames,
            max_video_tokens,
        } = &self.video;
        let positive = |text: &str| text.trim().parse().ok().filter(|it: &f64| *it > 0.0);
        let hint = |name| headers.get(name).and_then(positive);
        let seconds = hint("x-llm-d-video-duration-seconds").unwrap_or(default_duration.or(10.0));
        let within_limits =
            |count: f64| count.floor().max(frames.min_frames.0).min(frames.max_frames.or(f64::MAX));
        let count = match frames.mode {
            FrameMode::Sampled => {
                let count = within_limits(seconds * frames.sampled.sample_fps.or(2.0));
                (count / frames.sampled.temporal_patch_size.or(1.0)).floor()
            }
            FrameMode::Strided => {
                let rate =
                    hint("x-llm-d-video-fps").unwrap_or(frames.strided.default_source_fps.or(24.0));
                within_limits(seconds * rate / frames.strided.frame_stride.or(1.0))
            }
        };
        let size = headers.get("x-llm-d-video-resolution").and_then(|it| it.split_once(['x', 'X']));
        let pixels = size.and_then(|(width, height)| Some(positive(width)? * positive(height)?));
        let each = match tokens_per_frame.mode {
            Mode::Static => tokens_per_frame.r#static.num_tokens_per_frame.into(),
            Mode::Dynamic => tokens_per_frame.dynamic.tokens(pixels, default_resolution),
        };
        bounded((count * each.max(1.0)).min(max_video_tokens.or(f64::MAX)))
    }
}

/// The area of the image in a data URL, or under the key `data`.
fn pixels(value: &[u8]) -> Option<f64> {
    let after =
        |mark: &[u8]| Some(memmem::find(&value[..value.len().min(256)], mark)? + mark.len());
    let start = after(b"base64,").or_else(|| after(br#""data""#))?;
    let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/".contains(byte);
    let data = &value[start..][value[start..].iter().position(is_base64)?..];
    let head =
        &data[..data.iter().take(IMAGE_HEAD_BYTES).take_while(|it| is_base64(it)).count() / 4 * 4];
    let size = imagesize::blob_size(&base64::prelude::BASE64_STANDARD.decode(head).ok()?).ok()?;
    Some(size.width as f64 * size.height as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn estimate(yaml: &str) -> MediaEstimate {
        serde_saphyr::from_str(yaml).unwrap()
    }

    #[test]
    fn an_image_counts_by_its_area() {
        let header = [
            b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR",
            &2048u32.to_be_bytes()[..],
            &512u32.to_be_bytes(),
            &[0; 6],
        ];
        let png = base64::prelude::BASE64_STANDARD.encode(header.concat());
        for value in [
            format!(r#"{{"url":"data:image/png;base64,{png}"}}"#),
            format!(r#"{{"type":"base64","data": "{png}"}}"#),
        ] {
            assert_eq!(estimate("{}").image(value.as_bytes()), 1024);
            assert_eq!(estimate("image: {dynamic: {factor: 4096}}").image(value.as_bytes()), 256);
            assert_eq!(
                estimate("image: {mode: static, static: {staticToken: 7}}").image(value.as_bytes()),
                7
            );
        }
        assert_eq!(estimate("{}").image(br#""https://example.com/a.png""#), 225);
    }

    #[test]
    fn a_size_past_the_head_of_an_image_is_not_read() {
        for (metadata, tokens) in [(36_800u16, 64), (36_900, 225)] {
            let segment =
                [&b"\xff\xe1"[..], &(metadata + 2).to_be_bytes(), &vec![0; metadata.into()]]
                    .concat();
            let jpeg =
                [&b"\xff\xd8"[..], &segment, &segment, b"\xff\xc0\0\x11\x08\x01\0\x01\0\0\0\0"]
                    .concat();
            let url = format!("base64,{}", base64::prelude::BASE64_STANDARD.encode(jpeg));
            assert_eq!(estimate("{}").image(url.as_bytes()), tokens);
        }
    }

    #[test]
    fn a_video_counts_by_its_frames() {
        let none = Headers::default();
        assert_eq!(estimate("{}").video(&none), 20 * 225);
        assert_eq!(estimate("video: {maxVideoTokens: 99}").video(&none), 99);
        let hints = [
            ("x-llm-d-video-duration-seconds", "3"),
            ("x-llm-d-video-fps", "30"),
            ("x-llm-d-video-resolution", "64x32"),
        ];
        let strided = estimate("video: {frames: {mode: strided, strided: {frameStride: 4}}}");
        assert_eq!(strided.video(&hints.into_iter().collect()), 22 * 2);
        assert_eq!(strided.video(&[("x-llm-d-video-fps", "inf")].into_iter().collect()), 1_000_000);
    }
}
