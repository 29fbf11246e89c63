//! What the members of a window are told of each other.
//!
//! Those of a large one get whole descriptors only for their own host, whose memory they map. For the rest
//! they get outlines, and ask a peer for its key when they need it. Equal outlines are sent once.

use farwin_proto::LARGEST_IN_FULL;
use farwin_proto::v1::{Descriptor, DescriptorRun, RemoteKey};

pub struct Outlines {
    whole: Vec<Descriptor>,
    /// Each with the position at which its run ends. There are none if all are sent whole.
    runs: Vec<(usize, Descriptor)>,
}

impl Outlines {
    pub fn of(whole: Vec<Descriptor>) -> Self {
        // An atomic at a device cannot travel as a message while its key is fetched.
        let is_needed = whole.len() > LARGEST_IN_FULL && !whole.iter().all(|it| it.nic_atomics);
        let mut runs = Vec::<(usize, Descriptor)>::new();
        for (end, outline) in (1..).zip(whole.iter().filter(|_| is_needed).map(outline)) {
            match runs.last_mut() {
                Some((last_end, last)) if *last == outline => *last_end = end,
                _ => runs.push((end, outline)),
            }
        }
        Self { whole, runs }
    }

    /// Whether what a member is told depends on its host.
    pub fn differ_by_host(&self) -> bool {
        !self.runs.is_empty()
    }

    /// For the members at the positions `here`, which ascend.
    pub fn for_host(&self, here: &[usize]) -> Vec<DescriptorRun> {
        let run = |descriptor: &Descriptor, count: usize| DescriptorRun {
            descriptor: Some(descriptor.clone()),
            count: count as u32,
        };
        if !self.differ_by_host() {
            return self.whole.iter().map(|descriptor| run(descriptor, 1)).collect();
        }
        let (mut told, mut next, mut here) = (Vec::new(), 0, here.iter().copied().peekable());
        for &(end, ref outline) in &self.runs {
            while let Some(position) = here.next_if(|&position| position < end) {
                told.extend((next < position).then(|| run(outline, position - next)));
                told.push(run(&self.whole[position], 1));
                next = position + 1;
            }
            told.extend((next < end).then(|| run(outline, end - next)));
            next = end;
        }
        told
    }
}

fn outline(whole: &Descriptor) -> Descriptor {
    let keys =
        whole.keys.iter().map(|it| RemoteKey { transport: it.transport, ..Default::default() });
    Descriptor { address: 0, memory: None, control: None, keys: keys.collect(), ..*whole }
}

#[cfg(test)]
mod tests {
    use farwin_proto::v1::Placement;

    use super::*;

    fn descriptor(position: usize, size: u64) -> Descriptor {
        let (address, control) = (position as u64, Some(Placement::default()));
        let keys = vec![RemoteKey { transport: 1, key: vec![position as u8].into() }];
        Descriptor { size, address, control, keys, ..Descriptor::default() }
    }

    fn spelled(runs: Vec<DescriptorRun>) -> Vec<Descriptor> {
        let each = |run: DescriptorRun| vec![run.descriptor.unwrap(); run.count as usize];
        runs.into_iter().flat_map(each).collect()
    }

    #[test]
    fn a_host_gets_its_own_members_whole_and_every_size() {
        let whole = Vec::from_iter((0..200).map(|it| descriptor(it, it as u64 / 70)));
        for here in [&[0, 1, 2][..], &[69, 70, 199], &[5, 100, 139], &[]] {
            let expected = whole.iter().enumerate().map(|(at, it)| match here.contains(&at) {
                true => it.clone(),
                false => outline(it),
            });
            let told = Outlines::of(whole.clone()).for_host(here);
            assert!(told.len() <= 3 + 2 * here.len());
            assert!(spelled(told).into_iter().eq(expected), "{here:?}");
        }
    }

    #[test]
    fn a_small_window_and_one_with_atomics_at_the_device_are_sent_whole() {
        for (members, nic_atomics) in [(LARGEST_IN_FULL, false), (200, true)] {
            let whole = (0..members).map(|it| Descriptor { nic_atomics, ..descriptor(it, 8) });
            let whole = Vec::from_iter(whole);
            assert_eq!(spelled(Outlines::of(whole.clone()).for_host(&[0])), whole);
        }
    }
}
