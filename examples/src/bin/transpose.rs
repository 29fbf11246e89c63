//! Transposes a matrix whose rows are spread over the ranks, with one put for each pair.
//!
//! The origin's datatype walks a square block column by column, and the target's walks one row by
//! row. The transfer itself does the transposing.

use anyhow::{Result, ensure};
use farwin::{Datatype, Window};

/// The rows of each rank.
const BLOCK: usize = 96;

fn main() -> Result<()> {
    let job = farwin::init()?;
    let (me, order) = (job.rank(), job.size() * BLOCK);
    let entry = |row: usize, column: usize| (row * order + column) as f64;
    let my_cells = || {
        (me * BLOCK..(me + 1) * BLOCK).flat_map(|row| (0..order).map(move |column| (row, column)))
    };
    let matrix: Vec<f64> = my_cells().map(|(row, column)| entry(row, column)).collect();
    let transposed = Window::<f64>::allocate(job.world(), matrix.len())?;

    let element = Datatype::of::<f64>();
    let by_rows = element.vector(BLOCK, BLOCK, order as isize)?;
    // With the extent of one element, the next copy of a column is the next column.
    let column = element.vector(BLOCK, 1, order as isize)?.resized(0, element.extent())?;
    let by_columns = column.contiguous(BLOCK)?;

    transposed.fence(|epoch| {
        (0..job.size()).try_for_each(|rank| {
            epoch.put_typed(rank, me * BLOCK, &by_rows, &matrix[rank * BLOCK..], &by_columns)
        })
    })?;

    let expected = my_cells().map(|(row, column)| entry(column, row));
    ensure!(expected.eq(transposed.local().to_vec()), "rank {me} has a wrong entry");
    if me == 0 {
        println!("transposed a matrix of {order} x {order}");
    }
    Ok(())
}
