//! The host of each rank, as blocks. A job that fills its hosts in turn, or goes round them, takes one or two.

use crate::v1::HostBlock;

/// The blocks that spell `hosts`.
pub fn of(hosts: &[u32]) -> Vec<HostBlock> {
    let mut blocks = Vec::<HostBlock>::new();
    for ranks in hosts.chunk_by(u32::eq) {
        let (host, each) = (ranks[0], ranks.len() as u32);
        match blocks.last_mut() {
            Some(last) if (last.first + last.hosts, last.each) == (host, each) => last.hosts += 1,
            _ => blocks.push(HostBlock { first: host, hosts: 1, each, times: 1 }),
        }
    }
    let repeats = blocks.chunk_by(HostBlock::eq);
    repeats.map(|same| HostBlock { times: same.len() as u32, ..same[0] }).collect()
}

/// What `blocks` spell. That may be billions of ranks, so a reader takes no more than it has room for.
pub fn hosts(blocks: &[HostBlock]) -> impl Iterator<Item = u32> {
    let once = |block: &HostBlock| {
        let (hosts, each) = ((block.first..=u32::MAX).take(block.hosts as usize), block.each);
        hosts.flat_map(move |host| (0..each).map(move |_| host))
    };
    let blocks = blocks.iter().filter(|block| block.hosts > 0 && block.each > 0);
    blocks.flat_map(move |block| (0..block.times).flat_map(move |_| once(block)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_placement_comes_back_and_a_launcher_s_takes_few_blocks() {
        let placed = |host_of: fn(u32) -> u32| Vec::from_iter((0..1000).map(host_of));
        for (placement, most) in [
            (placed(|rank| rank / 32), 2),
            (placed(|rank| rank % 30), 2),
            (placed(|rank| rank / 4 % 25), 1),
            (placed(|rank| rank * rank % 7), 1000),
            (Vec::new(), 0),
        ] {
            let blocks = of(&placement);
            assert!(blocks.len() <= most && hosts(&blocks).eq(placement), "{blocks:?}");
        }
    }

    #[test]
    fn a_block_without_ranks_takes_no_time() {
        let empty = HostBlock { first: 0, hosts: u32::MAX, each: 0, times: u32::MAX };
        assert_eq!(hosts(&[empty, HostBlock { hosts: 0, each: 1, ..empty }]).next(), None);
    }
}
