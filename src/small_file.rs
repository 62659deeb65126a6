//! Reads the files that an operator names: configs, endpoints, certificates and passwords.

use std::fs::File;
use std::io::{Error, Read, Result};
use std::path::Path;

/// As much as a ConfigMap or a Secret holds.
const MAX_BYTES: u64 = 1 << 20;

pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 {
        ..=MAX_BYTES => Ok(bytes),
        _ => Err(Error::other("it is over the limit of 1 MiB")),
    }
}
