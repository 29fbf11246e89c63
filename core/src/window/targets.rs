//! How this rank reaches each rank of a window. In a large one, that is worked out for a rank on another
//! host only when it is first used.

use std::ops::Index;

use farwin_engine::directory::Descriptor;
use farwin_engine::{Result, RunLength};

use super::reach::Reach;
use super::sparse::Sparse;
use super::{Target, Window};

pub(super) struct Targets {
    /// Every rank's, or else none.
    all: Box<[Target]>,
    some: Sparse<Target>,
    /// What the rest will be made from.
    descriptors: RunLength<Descriptor>,
}

impl Targets {
    pub fn complete(all: Box<[Target]>) -> Self {
        Self { all, some: Sparse::new(0), descriptors: RunLength::default() }
    }

    /// `made` has each rank of which `descriptors` has more than an outline.
    pub fn partial(
        made: impl Iterator<Item = (usize, Target)>,
        descriptors: RunLength<Descriptor>,
    ) -> Self {
        let some = Sparse::new(descriptors.len());
        made.for_each(|(rank, target)| _ = some.get_or_init(rank, || target));
        Self { all: Box::default(), some, descriptors }
    }

    /// That of `rank`, if it has been made.
    #[inline(always)]
    pub fn get(&self, rank: usize) -> Option<&Target> {
        // A call here, even one that is never made, would cost each mapped access its registers.
        self.all.get(rank).or_else(|| {
            std::hint::cold_path();
            self.some.get(rank)
        })
    }

    /// Those that have been made, which includes every rank on this host.
    pub fn iter(&self) -> impl Iterator<Item = &Target> {
        self.all.iter().chain(self.some.iter().map(|(_, target)| target))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Target> {
        self.all.iter_mut().chain(self.some.values_mut())
    }

    /// Whether `is_so` for every rank. It is taken to be false of those that are made late.
    pub fn are_all(&self, is_so: impl Fn(&Target) -> bool) -> bool {
        self.descriptors.is_empty() && self.all.iter().all(is_so)
    }

    /// The lowest rank that has some memory.
    pub fn first_filled(&self) -> Option<usize> {
        let described = self.descriptors.find(|descriptor| descriptor.size > 0);
        described.map(|(rank, _)| rank).or(self.all.iter().position(|target| target.size > 0))
    }
}

/// For a rank that [`Window::target`] has been asked for.
impl Index<usize> for Targets {
    type Output = Target;

    #[inline(always)]
    fn index(&self, rank: usize) -> &Target {
        self.get(rank).expect("the target has been made")
    }
}

impl Window {
    /// The caller does not have the engine's lock.
    #[inline(always)]
    pub(super) fn target(&self, rank: usize) -> Result<&Target> {
        self.targets.all.get(rank).map_or_else(|| self.late_target(rank), Ok)
    }

    #[cold]
    #[inline(never)]
    fn late_target(&self, rank: usize) -> Result<&Target> {
        if let Some(target) = self.targets.some.get(rank) {
            return Ok(target);
        }
        let (peer, Targets { some, descriptors, .. }) = (self.group().peer(rank)?, &self.targets);
        let mut reach = Reach::new(&self.team, self.profile.layout);
        let make = || reach.target(rank, peer, &descriptors[rank], self.own().memory, self.control);
        Ok(some.get_or_init(rank, make))
    }
}
