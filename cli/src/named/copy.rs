//! `farwin put` and `farwin get`. Each holds the window's lock, so neither sees half of a put.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use farwin::OWNER;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::Target;
use crate::size;

const PIECE: usize = 4 << 20;

#[derive(clap::Args)]
pub struct Put {
    #[command(flatten)]
    target: Target,

    /// What to copy; without it, or as -, standard input
    file: Option<PathBuf>,

    /// Where in the window it goes
    #[arg(long, value_name = "SIZE", default_value = "0", value_parser = size::parse)]
    offset: usize,
}

#[derive(clap::Args)]
pub struct Get {
    #[command(flatten)]
    target: Target,

    /// Where to copy it; without it, or as -, standard output
    file: Option<PathBuf>,

    /// Where in the window to start
    #[arg(long, value_name = "SIZE", default_value = "0", value_parser = size::parse)]
    offset: usize,

    /// How much to copy; without it, all the rest
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    length: Option<usize>,
}

pub fn put(&Put { ref target, ref file, offset }: &Put) -> Result<()> {
    let (name, path) = (&target.name, named(file));
    let unreadable = || format!("cannot read {}", describe(path, "standard input"));
    let source =
        path.map_or_else(|| io::stdin().as_fd().try_clone_to_owned().map(File::from), File::open);
    let source = source.with_context(unreadable)?;
    let (window, _) = target.open::<u8>()?;
    ensure!(window.is_writable(), "{name:?} is published read-only");
    let room = room_after(offset, window.len(), name)?;
    let (mut source, len) = measure(source, room).with_context(unreadable)?;
    ensure!(
        len <= room,
        "{} does not fit: {name:?} has {room} bytes from offset {offset} on; nothing was written",
        describe(path, "the input")
    );
    let copied = window.lock_exclusive(|epoch| {
        Ok(in_pieces(offset, len, |offset, piece| {
            source.read_exact(piece).with_context(unreadable)?;
            Ok(epoch.write(OWNER, offset, piece)?)
        }))
    });
    copied?
}

pub fn get(&Get { ref target, ref file, offset, length }: &Get) -> Result<()> {
    let (name, path) = (&target.name, named(file));
    let (window, _) = target.open::<u8>()?;
    let room = room_after(offset, window.len(), name)?;
    let len = length.unwrap_or(room);
    ensure!(len <= room, "{name:?} has only {room} bytes from offset {offset} on, not {len}");
    let unwritable = || format!("cannot write {}", describe(path, "standard output"));
    let copied = window.lock_shared(|epoch| {
        // A file is replaced only once the lock is held.
        epoch.flush(OWNER)?;
        let sink = path.map_or_else(
            || io::stdout().as_fd().try_clone_to_owned().map(File::from),
            File::create,
        );
        Ok(sink.with_context(unwritable).and_then(|mut sink| {
            in_pieces(offset, len, |offset, piece| {
                epoch.read(OWNER, offset, piece)?;
                sink.write_all(piece).with_context(unwritable)
            })
        }))
    });
    // A reader such as `head` has had all that it wants.
    let is_sated = |error: &anyhow::Error| {
        error
            .downcast_ref()
            .is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe)
    };
    copied?.or_else(|error| if is_sated(&error) { Ok(()) } else { Err(error) })
}

fn named(file: &Option<PathBuf>) -> Option<&Path> {
    file.as_deref().filter(|path| path.as_os_str() != "-")
}

fn describe(path: Option<&Path>, otherwise: &str) -> String {
    path.map_or(otherwise.into(), |path| format!("{path:?}"))
}

fn room_after(offset: usize, size: usize, name: &str) -> Result<usize> {
    size.checked_sub(offset)
        .with_context(|| format!("offset {offset} is beyond the {size} bytes of {name:?}"))
}

/// How much is left of `source`, or some number above `room`. A pipe cannot say, and so is kept in
/// a temporary file until it has ended.
fn measure(mut source: File, room: usize) -> io::Result<(File, usize)> {
    let metadata = source.metadata()?;
    // The files of /proc and /sys claim to be empty, or a page long.
    if metadata.is_file() && metadata.len() > PIECE as u64 {
        let len = metadata.len().saturating_sub(source.stream_position()?);
        return Ok((source, len as usize));
    }
    let mut spool = tempfile::tempfile()?;
    let len = io::copy(&mut source.take(room as u64 + 1), &mut spool)?;
    spool.rewind().map(|()| (spool, len as usize))
}

/// Shows its progress if standard error is a terminal.
fn in_pieces(
    offset: usize,
    len: usize,
    mut copy: impl FnMut(usize, &mut [u8]) -> Result<()>,
) -> Result<()> {
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {bytes_per_sec}")?;
    let bar = ProgressBar::new(len as u64).with_style(style).with_finish(ProgressFinish::AndClear);
    let mut buffer = vec![0; len.min(PIECE)];
    for done in (0..len).step_by(PIECE) {
        let piece = &mut buffer[..PIECE.min(len - done)];
        copy(offset + done, piece)?;
        bar.inc(piece.len() as u64);
    }
    Ok(())
}
