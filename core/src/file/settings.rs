//! The hints of a file. Their names are the standard's, and ROMIO's where it has none.

use farwin_engine::Hints;
use farwin_engine::datatype::Direction;

use super::disk::Disk;

/// A hole of this size takes about as long to copy as another system call.
const LONGEST_HOLE: usize = 8 << 10;
const BUFFER: usize = 4 << 20;
const LARGEST_BUFFER: usize = 1 << 30;
/// A rank may stage a buffer's worth for each aggregator.
const AGGREGATORS: usize = 16;

/// By direction.
const TWO_PHASE: [&str; 2] = ["romio_cb_read", "romio_cb_write"];
const SIEVING: [&str; 2] = ["romio_ds_read", "romio_ds_write"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Switch {
    Automatic,
    Enable,
    Disable,
}

#[derive(Clone, Copy)]
pub(super) struct Settings {
    pub is_atomic: bool,
    /// The bytes of the file that an aggregator handles in one round.
    pub buffer: usize,
    pub aggregators: usize,
    ranks: usize,
    two_phase: [Switch; 2],
    sieving: [Switch; 2],
}

impl Switch {
    const NAMES: [(Self, &str); 3] =
        [(Self::Automatic, "automatic"), (Self::Enable, "enable"), (Self::Disable, "disable")];

    fn read(hints: &Hints, key: &str) -> Option<Self> {
        let named = |value: &str| Self::NAMES.iter().find(|it| it.1 == value).map(|it| it.0);
        hints.read_standard(key, "automatic, enable or disable", named)
    }
}

impl Settings {
    pub fn new(ranks: usize) -> Self {
        let (two_phase, sieving) = ([Switch::Automatic; 2], [Switch::Automatic; 2]);
        let aggregators = ranks.min(AGGREGATORS);
        Self { is_atomic: false, buffer: BUFFER, aggregators, ranks, two_phase, sieving }
    }

    pub fn update(&mut self, hints: &Hints) {
        let positive = |key| {
            hints.read_standard(key, "a positive number", |it| it.parse().ok().filter(|&n| n > 0))
        };
        self.buffer = positive("cb_buffer_size").unwrap_or(self.buffer).min(LARGEST_BUFFER);
        self.aggregators = positive("cb_nodes").unwrap_or(self.aggregators).min(self.ranks);
        match hints.read_standard("collective_buffering", "true or false", |it| it.parse().ok()) {
            Some(false) => self.two_phase = [Switch::Disable; 2],
            Some(true) if !self.buffers_collectively() => self.two_phase = [Switch::Automatic; 2],
            _ => {}
        }
        let switches = self.two_phase.iter_mut().chain(&mut self.sieving);
        for (switch, key) in switches.zip(TWO_PHASE.iter().chain(&SIEVING)) {
            *switch = Switch::read(hints, key).unwrap_or(*switch);
        }
    }

    pub fn describe(&self) -> Hints {
        let switches = self.two_phase.iter().chain(&self.sieving);
        let names = switches.map(|&switch| Switch::NAMES[switch as usize].1);
        Hints::from_iter(TWO_PHASE.iter().chain(&SIEVING).zip(names))
            .with("collective_buffering", self.buffers_collectively())
            .with("cb_buffer_size", self.buffer)
            .with("cb_nodes", self.aggregators)
    }

    /// Those of a file that is made, before the umask.
    pub fn permissions(hints: &Hints) -> u32 {
        let octal = |it: &str| u32::from_str_radix(it, 8).ok().filter(|&bits| bits <= 0o777);
        hints.read_standard("file_perm", "an octal number", octal).unwrap_or(0o666)
    }

    /// An atomic access is made whole by its own rank.
    pub fn two_phase(&self, direction: Direction) -> Switch {
        if self.is_atomic { Switch::Disable } else { self.two_phase[direction as usize] }
    }

    /// Whether an access locks the range that it spans.
    pub fn locks(&self, disk: &Disk, direction: Direction) -> bool {
        self.is_atomic || (direction == Direction::Write && self.locks_every_write(disk))
    }

    /// How far apart two pieces may be for one system call to cover both. A write puts back what it
    /// found between them, so no other write may come meanwhile.
    pub fn longest_hole(&self, disk: &Disk, direction: Direction) -> usize {
        let is_safe =
            direction == Direction::Read || (disk.is_readable && self.locks_every_write(disk));
        let is_wanted = self.sieving[direction as usize] != Switch::Disable;
        if is_safe && is_wanted { LONGEST_HOLE } else { 0 }
    }

    /// Locks on a shared file system are slow, and some mounts keep them from other hosts.
    fn locks_every_write(&self, disk: &Disk) -> bool {
        disk.is_local || self.sieving[Direction::Write as usize] == Switch::Enable
    }

    fn buffers_collectively(&self) -> bool {
        self.two_phase != [Switch::Disable; 2]
    }
}
