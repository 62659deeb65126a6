//! Short strings in one buffer, so that keeping many costs one allocation.

use std::net::SocketAddr;
use std::ops::Index;

use crate::pool::Endpoint;
use crate::request::MAX_NAME_BYTES;

#[derive(Clone, Debug, Default)]
pub struct Texts(pub(super) String);

/// A place in some [`Texts`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Text(u32, u32);

/// A pod as it was. Unlike a reference, it keeps nothing alive once the pod has left.
#[derive(Clone, Copy, Debug)]
pub struct PodName {
    pub name: Text,
    pub address: SocketAddr,
}

impl Texts {
    pub fn with_capacity(bytes: usize) -> Self {
        Self(String::with_capacity(bytes))
    }

    /// A copy in the buffer of `old`.
    pub fn copy_over(&self, mut old: Self) -> Self {
        old.0.clone_from(&self.0);
        old
    }

    /// As much of `text` as is kept.
    pub fn clip(text: &str) -> &str {
        &text[..text.floor_char_boundary(MAX_NAME_BYTES)]
    }

    pub fn add(&mut self, text: &str) -> Text {
        let start = self.0.len() as u32;
        self.0.push_str(Self::clip(text));
        Text(start, self.0.len() as u32)
    }

    pub fn add_pod(&mut self, pod: &Endpoint) -> PodName {
        PodName { name: self.add(pod.name()), address: pod.address() }
    }

    #[cfg(test)]
    pub(crate) fn heap_bytes(&self) -> usize {
        self.0.capacity()
    }
}

impl Index<Text> for Texts {
    type Output = str;

    fn index(&self, Text(start, end): Text) -> &str {
        self.0.get(start as usize..end as usize).unwrap_or_default()
    }
}
