//! The tree over which the members of a group agree, so that none talks to all.
//!
//! It is binomial, and so uses only the links that a barrier or a fence does. Rank 0 is its root, and
//! every parent is below its children.

/// A group up to this size gains nothing from a second hop, so its root has all the others as children.
pub const LARGEST_FLAT: usize = 8;

#[derive(Clone, Copy)]
pub struct Tree {
    pub size: usize,
}

impl Tree {
    pub fn parent(self, rank: usize) -> Option<usize> {
        (rank > 0).then(|| if self.size <= LARGEST_FLAT { 0 } else { rank & (rank - 1) })
    }

    /// The nearest first.
    pub fn ancestors(self, rank: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(self.parent(rank), move |&rank| self.parent(rank))
    }

    pub fn children(self, rank: usize) -> impl Iterator<Item = usize> {
        let next =
            move |&step: &usize| Some(if self.size <= LARGEST_FLAT { step + 1 } else { 2 * step });
        std::iter::successors(Some(1), next)
            .map(move |step| rank + step)
            .take_while(move |&child| child < self.size && self.parent(child) == Some(rank))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rank_is_the_child_of_its_parent_and_a_large_tree_is_logarithmic() {
        for size in (1..70).chain([10_000]) {
            let tree = Tree { size };
            let edges = (0..size).flat_map(|rank| tree.children(rank).map(move |it| (it, rank)));
            let mut edges = Vec::from_iter(edges);
            edges.sort();
            assert!(edges.into_iter().eq((1..size).map(|it| (it, tree.parent(it).unwrap()))));
            let bound = LARGEST_FLAT.max(size.ilog2() as usize + 1);
            assert!(
                (0..size).all(|it| tree.children(it).chain(tree.ancestors(it)).count() <= bound)
            );
        }
    }
}
