//! A value for each rank of a large window, made when it is first needed and then read without a lock.

use std::sync::OnceLock;

const PAGE: usize = 32;

type Page<T> = [OnceLock<Box<T>>; PAGE];

pub(super) struct Sparse<T>(Box<[OnceLock<Box<Page<T>>>]>);

impl<T> Sparse<T> {
    pub fn new(ranks: usize) -> Self {
        Self((0..ranks.div_ceil(PAGE)).map(|_| OnceLock::new()).collect())
    }

    #[inline(always)]
    pub fn get(&self, rank: usize) -> Option<&T> {
        self.0.get(rank / PAGE)?.get()?[rank % PAGE].get().map(Box::as_ref)
    }

    /// `rank` is one of those that it was made for.
    pub fn get_or_init(&self, rank: usize, make: impl FnOnce() -> T) -> &T {
        let page = self.0[rank / PAGE].get_or_init(Box::default);
        page[rank % PAGE].get_or_init(|| Box::new(make()))
    }

    /// Those that have been made, with their ranks.
    pub fn iter(&self) -> impl Iterator<Item = (usize, &T)> {
        let pages = self.0.iter().enumerate().filter(|(_, page)| page.get().is_some());
        let ranks = pages.flat_map(|(page, _)| page * PAGE..(page + 1) * PAGE);
        ranks.filter_map(|rank| Some((rank, self.get(rank)?)))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        let slots =
            self.0.iter_mut().filter_map(OnceLock::get_mut).flat_map(|page| page.iter_mut());
        slots.filter_map(OnceLock::get_mut).map(Box::as_mut)
    }
}
