//! The targets of `make fuzz`, which builds the tests with libFuzzer's `main`. Each target stands
//! beside what it tries, and panics if that misbehaves.

use crate::values::{Period, Quantity};
use crate::{cache_events, extproc, replicas, request, scrape};

pub(crate) struct Target {
    pub(crate) run: fn(&[u8]),
    /// Good inputs to start from, and those that once failed.
    pub(crate) seeds: fn() -> Vec<Vec<u8>>,
}

/// `hack/fuzz.sh` reads the names from here.
const TARGETS: [(&str, Target); 11] = [
    ("body", request::fuzz::BODY),
    ("multipart", request::fuzz::MULTIPART),
    ("image", request::fuzz::IMAGE),
    ("usage", request::fuzz::USAGE),
    ("metrics", scrape::fuzz::METRICS),
    ("zmtp", cache_events::fuzz::ZMTP),
    ("events", cache_events::fuzz::EVENTS),
    ("records", replicas::fuzz::RECORDS),
    ("framing", extproc::fuzz::FRAMING),
    ("exchange", extproc::fuzz::EXCHANGE),
    ("values", VALUES),
];

const VALUES: Target = Target {
    run: values,
    seeds: || texts(&["16.1k", "1.5Gi", "1e3", "1h2m3.5s", "50ms", "7µs", "[::1]:80", "a.b:1"]),
};

fn values(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    if let Ok(period) = text.parse::<Period>() {
        // Go reads a fraction as a float, too.
        let again: Period = String::from(period).parse().unwrap();
        assert!(again.0.abs_diff(period.0) <= period.0 / 1_000_000_000);
    }
    drop(text.parse::<crate::discovery::Target>());
    let quantity = text.parse::<Quantity>().ok();
    let is_digits =
        |it: &str| (1..7).contains(&it.len()) && it.bytes().all(|it| it.is_ascii_digit());
    for (unit, scale) in [("", 1), ("k", 1000), ("M", 1_000_000), ("Ki", 1 << 10), ("Mi", 1 << 20)]
    {
        if let Some((whole, part)) = text.strip_suffix(unit).and_then(|it| it.split_once('.'))
            && is_digits(whole)
            && is_digits(part)
        {
            let scaled = format!("{whole}{part}").parse::<u64>().unwrap() * scale;
            assert_eq!(quantity, Some(Quantity(scaled.div_ceil(10u64.pow(part.len() as u32)))));
        }
    }
}

pub(crate) fn texts(texts: &[&str]) -> Vec<Vec<u8>> {
    texts.iter().map(|it| it.as_bytes().to_vec()).collect()
}

/// Cuts `bytes` into pieces of 1 to 16 bytes, at places that depend on all of them.
pub(crate) fn pieces(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut random = fastrand::Rng::with_seed(xxhash_rust::xxh3::xxh3_64(bytes));
    std::iter::from_fn(move || {
        let length = random.usize(1..=16).min(bytes.len());
        bytes.split_off(..length).filter(|it| !it.is_empty())
    })
}

/// Stands between the messages of an input.
pub(crate) const SEPARATOR: &[u8] = b"\xc1|";

pub(crate) fn messages(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    let ends = memchr::memmem::find_iter(input, SEPARATOR).chain([input.len()]);
    ends.scan(0, |start, end| Some(&input[std::mem::replace(start, end + SEPARATOR.len())..end]))
}

#[cfg(feature = "fuzz")]
mod driver {
    use std::path::PathBuf;
    use std::sync::LazyLock;

    use super::{TARGETS, Target};

    /// The last argument is the corpus's folder, or a file in it. The folder names the target.
    static CHOSEN: LazyLock<Target> = LazyLock::new(|| {
        let path = PathBuf::from(std::env::args_os().next_back().unwrap());
        let folder = path.ancestors().find(|it| it.is_dir()).unwrap();
        let (_, target) = TARGETS.into_iter().find(|it| folder.ends_with(it.0)).unwrap();
        for (index, seed) in (target.seeds)().into_iter().enumerate() {
            std::fs::write(folder.join(format!("seed-{index}")), seed).unwrap();
        }
        target
    });

    libfuzzer_sys::fuzz_target!(init: LazyLock::force(&CHOSEN), |input: &[u8]| (CHOSEN.run)(input));
}

#[test]
fn every_target_passes_on_its_seeds_whole_and_cut_short() {
    for (name, Target { run, seeds }) in TARGETS {
        assert!(!seeds().is_empty(), "{name}");
        for seed in seeds() {
            (0..=4).for_each(|quarters| run(&seed[..seed.len() * quarters / 4]));
        }
    }
}
