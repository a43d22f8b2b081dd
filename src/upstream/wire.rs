//! An HTTP/1 connection to the origin, as the HTTP library sees it.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::net::transport::Transport;

/// hyper doubles its buffer whenever a read fills it, up to the size of the largest head. A slow client then holds
/// several such buffers, so reads stop one byte short of filling one of this size.
const READ_BUFFER: usize = 32 << 10;

pub struct Wire<S> {
    stream: S,
    /// Set before a request that must not be repeated. It stays set if nothing of that request has left.
    nothing_sent: Arc<AtomicBool>,
    is_refusing_writes: bool,
}

impl<S: Transport> Wire<S> {
    pub fn new(stream: S, nothing_sent: Arc<AtomicBool>) -> Self {
        Self { stream, nothing_sent, is_refusing_writes: false }
    }

    /// Asks the kernel, since the runtime may not have heard yet. An idle origin has nothing to say but goodbye.
    fn has_hung_up(&self) -> bool {
        let peeked = SockRef::from(self.stream.socket()).peek(&mut [MaybeUninit::uninit()]);
        !peeked.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }

    /// An origin that refuses an upload may answer and close. The rest is then dropped, so that the answer is read.
    fn unless_refused<T>(
        &mut self,
        as_if_done: T,
        write: impl FnOnce(Pin<&mut S>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if !self.is_refusing_writes {
            match ready!(write(Pin::new(&mut self.stream))) {
                Err(error)
                    if matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset) => {
                }
                done => return Poll::Ready(done),
            }
            self.is_refusing_writes = true;
        }
        Poll::Ready(Ok(as_if_done))
    }
}

impl<S: Transport> AsyncRead for Wire<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if buffer.remaining() < READ_BUFFER {
            return Pin::new(&mut self.stream).poll_read(cx, buffer);
        }
        let mut part = ReadBuf::new(buffer.initialize_unfilled_to(READ_BUFFER - 1));
        ready!(Pin::new(&mut self.stream).poll_read(cx, &mut part))?;
        let length = part.filled().len();
        buffer.advance(length);
        Poll::Ready(Ok(()))
    }
}

impl<S: Transport> AsyncWrite for Wire<S> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.nothing_sent.load(Relaxed) {
            if self.has_hung_up() {
                return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
            }
            self.nothing_sent.store(false, Relaxed);
        }
        let length = slices.iter().map(|slice| slice.len()).sum();
        self.unless_refused(length, |stream| stream.poll_send(cx, slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.unless_refused((), |stream| stream.poll_flush(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.unless_refused((), |stream| stream.poll_shutdown(cx))
    }
}
