//! Threads for the steps of a large request, which would hold up its connection's other streams.

use std::sync::LazyLock;

use tokio::runtime::{Builder, Handle, Runtime};
use tokio_util::task::AbortOnDropHandle;

/// Reading this much takes about a millisecond at worst, and changing threads a twentieth of that.
pub(super) const LARGE_BYTES: usize = 1 << 20;

/// Started by the first large request.
static THREADS: LazyLock<std::io::Result<Runtime>> =
    LazyLock::new(|| Builder::new_multi_thread().thread_name("bulk").enable_all().build());

/// If the runtime cannot be made, as for want of file descriptors, the work stays where it is.
pub(super) fn spawn<T: Send + 'static>(
    work: impl Future<Output = T> + Send + 'static,
) -> AbortOnDropHandle<T> {
    let threads = THREADS.as_ref().map_or_else(|_| Handle::current(), |it| it.handle().clone());
    AbortOnDropHandle::new(threads.spawn(work))
}
