//! The thread that writes the log, so that Raft goes on sending entries and heartbeats while the disk syncs.
//!
//! Whatever was asked for during one sync shares the next. After a failure the file's end is unknown, so every later
//! write fails too.

use std::io;
use std::sync::mpsc::{self, Receiver, SendError, Sender};
use std::thread::JoinHandle;

use parking_lot::Mutex;

use super::closed;
use super::records::RecordFile;

type Done = Box<dyn FnOnce(io::Result<()>) + Send>;

pub(super) enum Write {
    Append(Vec<u8>),
    /// Gives the whole of a new file.
    Replace(Box<dyn FnOnce() -> Vec<u8> + Send>),
}

/// Its queue is bounded by Raft, which has one entry in flight for each frontend. `None` once closed.
pub(super) struct Writer(Mutex<Option<Running>>);

struct Running {
    queue: Sender<(Write, Done)>,
    thread: JoinHandle<()>,
}

impl Writer {
    pub fn start(file: RecordFile) -> io::Result<Self> {
        let (queue, writes) = mpsc::channel();
        let thread = std::thread::Builder::new().name("catalog-log".into()).spawn(move || write_all(file, &writes))?;
        Ok(Self(Mutex::new(Some(Running { queue, thread }))))
    }

    /// Calls `done` once this write, and so every earlier one, is durable.
    pub fn submit(&self, write: Write, done: impl FnOnce(io::Result<()>) + Send + 'static) {
        match &*self.0.lock() {
            None => done(Err(closed())),
            Some(running) => {
                if let Err(SendError((_, done))) = running.queue.send((write, Box::new(done))) {
                    done(Err(closed()));
                }
            }
        }
    }

    /// Waits for the writes that were submitted.
    pub fn close(&self) {
        let running = self.0.lock().take();
        if let Some(Running { queue, thread }) = running {
            drop(queue);
            _ = thread.join();
        }
    }
}

fn write_all(mut file: RecordFile, writes: &Receiver<(Write, Done)>) {
    let mut failure = None;
    while let Ok(first) = writes.recv() {
        let (mut bytes, mut replaces, mut waiting) = (Vec::new(), false, Vec::new());
        for (write, done) in std::iter::once(first).chain(writes.try_iter()) {
            match write {
                Write::Append(records) => bytes.extend_from_slice(&records),
                Write::Replace(whole) => (bytes, replaces) = (whole(), true),
            }
            waiting.push(done);
        }
        if failure.is_none() && !bytes.is_empty() {
            failure = if replaces { file.replace_all(&bytes) } else { file.append(&bytes) }.err();
        }
        for done in waiting {
            done(failure.as_ref().map_or(Ok(()), |cause| Err(io::Error::new(cause.kind(), cause.to_string()))));
        }
    }
}
