//! Lists of ranks, as stretches of consecutive ones. A whole job is one stretch, however large.

use crate::v1::Stretch;

/// The fewest stretches that spell `ranks`.
pub fn of(ranks: impl IntoIterator<Item = u32>) -> Vec<Stretch> {
    let mut stretches = Vec::<Stretch>::new();
    for rank in ranks {
        match stretches.last_mut() {
            Some(last) if last.first.checked_add(last.count) == Some(rank) => last.count += 1,
            _ => stretches.push(Stretch { first: rank, count: 1 }),
        }
    }
    stretches
}

/// What `stretches` spell. That may be billions of ranks, so a reader takes no more than it has room for.
pub fn ranks(stretches: &[Stretch]) -> impl Iterator<Item = u32> {
    stretches.iter().flat_map(|it| (it.first..=u32::MAX).take(it.count as usize))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_list_comes_back_as_it_was() {
        let lists: [&[u32]; 4] =
            [&[], &[0, 1, 2, 3], &[2, 3, 0, 1, 1], &[u32::MAX - 1, u32::MAX, 0]];
        for (list, count) in lists.into_iter().zip([0, 1, 3, 2]) {
            let stretches = of(list.iter().copied());
            assert_eq!(
                (Vec::from_iter(ranks(&stretches)), stretches.len()),
                (list.to_vec(), count)
            );
        }
    }
}
