//! Keeping bytes aside, so that a slow pipe never sets the pace while a window is locked.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tempfile::SpooledTempFile;

/// More than this goes to a temporary file.
const IN_MEMORY: usize = 16 << 20;
/// For how long in all the reader of the output may keep the window locked.
const PATIENCE: Duration = Duration::from_millis(500);

pub fn new() -> SpooledTempFile {
    SpooledTempFile::new(IN_MEMORY)
}

pub fn keep(spool: &mut SpooledTempFile, bytes: &[u8]) -> Result<()> {
    spool.write_all(bytes).with_context(|| {
        let folder = tempfile::env::temp_dir();
        format!("cannot keep the data in the temporary folder {folder:?}; TMPDIR names another")
    })
}

/// Writes to a file on a thread of its own, and spools the rest once that has been too slow.
pub struct Outlet<'scope> {
    pieces: Sender<Piece>,
    /// One for each piece that may be on its way.
    credits: Receiver<()>,
    patience: Duration,
    spool: Option<SpooledTempFile>,
    writer: ScopedJoinHandle<'scope, io::Result<()>>,
}

enum Piece {
    Next(Vec<u8>),
    Rest(SpooledTempFile),
}

impl<'scope> Outlet<'scope> {
    /// The file is opened only for the first piece, so a copy that fails at once replaces nothing.
    pub fn new(
        scope: &'scope Scope<'scope, '_>,
        open: &'scope (impl Fn() -> io::Result<File> + Sync),
    ) -> Self {
        let ((pieces, queued), (credit, credits)) = (mpsc::channel(), mpsc::channel());
        (0..2).for_each(|_| _ = credit.send(()));
        let writer = scope.spawn(move || {
            let Ok(first) = queued.recv() else { return Ok(()) };
            let mut file = open()?;
            for piece in std::iter::once(first).chain(queued) {
                match piece {
                    Piece::Next(bytes) => file.write_all(&bytes)?,
                    Piece::Rest(mut spool) => {
                        spool.rewind()?;
                        io::copy(&mut spool, &mut file)?;
                    }
                }
                let _ = credit.send(());
            }
            Ok(())
        });
        Self { pieces, credits, patience: PATIENCE, spool: None, writer }
    }

    pub fn write(&mut self, piece: Vec<u8>) -> Result<()> {
        anyhow::ensure!(!self.writer.is_finished(), "the output has failed");
        let started = Instant::now();
        if self.spool.is_none() && self.credits.recv_timeout(self.patience).is_ok() {
            self.patience = self.patience.saturating_sub(started.elapsed());
            let _ = self.pieces.send(Piece::Next(piece));
            return Ok(());
        }
        keep(self.spool.get_or_insert_with(new), &piece)
    }

    /// Waits for the output to be written, with what was spooled if that `is_whole`.
    pub fn finish(self, is_whole: bool) -> io::Result<()> {
        if is_whole {
            let _ = self.pieces.send(Piece::Rest(self.spool.unwrap_or_else(new)));
        }
        drop(self.pieces);
        self.writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}
