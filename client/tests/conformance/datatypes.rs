//! Transfers that are not one block. `programs` tries nested types at random.

use farwin::bytemuck::{Pod, Zeroable};
use farwin::{ArrayOrder, Datatype, Dimension, ErrorClass, Job, Op, Result, Scalar, Window};

use crate::harness::scaled;
use crate::support::{expect_class, neighbours, status_kib, windows};

everywhere! {
    a_subarray_lands_in_another_layout: 3,
    chosen_fields_of_structures_move_and_the_rest_stay: 3,
    pairs_with_padding_are_reduced_where_they_lie: 3,
    a_million_strided_elements_move_and_a_huge_type_takes_no_memory: 3,
}

fn a_subarray_lands_in_another_layout(job: Job) -> Result<()> {
    let element = Datatype::of::<u32>();
    let part = [Dimension { size: 4, start: 1, len: 2 }, Dimension { size: 5, start: 2, len: 3 }];
    let (origin, target) =
        (element.subarray(&part, ArrayOrder::RowMajor)?, element.vector(3, 2, -3)?);
    let matrix: Vec<u32> = (0..20).collect();
    for window in windows::<u32>(&job, 8)? {
        window.fence(|epoch| epoch.put_typed(neighbours(&job).1, 6, &target, &matrix, &origin))?;
        assert_eq!(window.local().to_vec(), [13, 14, 0, 9, 12, 0, 7, 8]);
    }
    Ok(())
}

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[bytemuck(crate = "farwin::bytemuck")]
#[repr(C)]
struct Particle {
    mass: f64,
    id: u32,
    charge: [i16; 2],
}

fn chosen_fields_of_structures_move_and_the_rest_stay(job: Job) -> Result<()> {
    let fields = [(0, 1, &Datatype::of::<f64>()), (12, 2, &Datatype::of::<i16>())];
    let all_but_id = Datatype::structure(fields)?.contiguous(100)?;
    let particle = |id: u32| Particle { mass: id.into(), id, charge: [id as i16, -1] };
    let particles: Vec<_> = (1..=100).map(particle).collect();
    for window in windows::<Particle>(&job, 100)? {
        window.fence(|epoch| {
            epoch.put_typed(neighbours(&job).1, 0, &all_but_id, &particles, &all_but_id)
        })?;
        assert!(
            window
                .local()
                .to_vec()
                .into_iter()
                .eq((1..=100).map(|id| Particle { id: 0, ..particle(id) }))
        );
    }
    Ok(())
}

fn pairs_with_padding_are_reduced_where_they_lie(job: Job) -> Result<()> {
    let pairs = Datatype::scalar(Scalar::PairI16I32).contiguous(2)?;
    let me = job.rank() as i16;
    for window in windows::<i16>(&job, 8)? {
        window.local().write(0, &[0, 77, 0, 0, 0, 77, 0, 0])?;
        let mine = [me + 1, -1, me, 0, 9 - me, -1, me, 0];
        window.fence(|epoch| {
            (0..3).try_for_each(|rank| {
                epoch.accumulate_typed(rank, 0, &pairs, &mine, &pairs, Op::MaxLoc)
            })
        })?;
        assert_eq!(window.local().to_vec(), [3, 77, 2, 0, 9, 77, 0, 0]);
    }
    Ok(())
}

fn a_million_strided_elements_move_and_a_huge_type_takes_no_memory(job: Job) -> Result<()> {
    let (count, after, byte) = (scaled(1_000_000), neighbours(&job).1, Datatype::of::<u8>());
    let (dense, sparse) = (byte.contiguous(count)?, byte.vector(count, 1, 3)?);
    let data = crate::support::pattern(1, count);
    for window in windows::<u8>(&job, 3 * count)? {
        let mut back = vec![0; count];
        window.fence(|epoch| epoch.put_typed(after, 1, &sparse, &data, &dense))?;
        window.fence(|epoch| epoch.get_typed(after, 1, &sparse, &mut back, &dense))?;
        assert!(back == data);
        assert!(
            window.local().to_vec().into_iter().eq(data.iter().flat_map(|&value| [0, value, 0]))
        );
    }
    let (window, before) = (Window::<u8>::allocate(job.world(), 1)?, status_kib("RssAnon"));
    let huge = byte.vector(1 << 20, 1, 2)?.vector(1 << 20, 3, 4)?;
    assert!(huge.size() == 3 << 40 && status_kib("RssAnon") < before + 1024);
    expect_class(
        window.fence(|epoch| epoch.put_typed(after, 0, &huge, &[1], &byte)),
        ErrorClass::RmaRange,
    );
    Ok(())
}
