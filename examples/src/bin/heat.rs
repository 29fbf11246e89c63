//! Heat spreading over a square plate whose top edge is hot.
//!
//! Each rank computes a band of rows. Before every step it puts its first and last row into the
//! halos of its neighbours. At the end it checks its band against a serial computation.

use std::ops::Range;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use farwin::{Job, Op, Window};

const HOT: f64 = 100.0;

/// 2-D heat diffusion, with halos exchanged by put. Try: farwin run -n 4 heat
#[derive(Parser)]
struct Options {
    /// Cells along each side of the plate
    #[arg(long, default_value_t = 256, value_parser = clap::value_parser!(u16).range(3..))]
    grid: u16,
    /// Time steps
    #[arg(long, default_value_t = 4000)]
    steps: u32,
}

/// Some rows of the plate, between one halo row above and one below.
struct Band {
    width: usize,
    cells: Vec<f64>,
    next: Vec<f64>,
}

impl Band {
    fn new(rows: Range<usize>, width: usize) -> Result<Self> {
        let (mut cells, mut next) = (Vec::new(), Vec::new());
        let len = (rows.len() + 2) * width;
        cells.try_reserve(len).and(next.try_reserve(len)).context("the grid is too large")?;
        // No two rows start alike, so a halo that goes astray shows from the first step on.
        let first = rows.start * width;
        cells.extend(
            (first..first + len).map(|cell| if cell < width { HOT } else { (cell % 61) as f64 }),
        );
        next.extend(&cells);
        Ok(Self { width, cells, next })
    }

    fn rows(&self) -> &[f64] {
        &self.cells[self.width..self.cells.len() - self.width]
    }

    /// Each cell becomes the mean of its four neighbours. The left and right edges stay.
    fn step(&mut self) {
        let width = self.width;
        for start in (width..self.cells.len() - width).step_by(width) {
            let row = |start: usize| &self.cells[start..start + width];
            let (above, here, below) = (row(start - width), row(start), row(start + width));
            let next = &mut self.next[start..start + width];
            for x in 1..width - 1 {
                next[x] = 0.25 * (above[x] + below[x] + here[x - 1] + here[x + 1]);
            }
        }
        std::mem::swap(&mut self.cells, &mut self.next);
    }
}

fn main() -> Result<()> {
    let Options { grid, steps } = Options::parse();
    let job = farwin::init()?;
    let (me, ranks, width) = (job.rank(), job.size(), usize::from(grid));
    ensure!(width >= ranks, "a grid of {width} rows cannot be shared by {ranks} ranks");
    let rows = me * width / ranks..(me + 1) * width / ranks;
    let mut band = Band::new(rows.clone(), width)?;

    // A step has the halo from above, and then the halo from below. Steps take turns at two such
    // places, so that a rank can fill one while its neighbour still reads the other.
    let halos = Window::<f64>::allocate(job.world(), 4 * width)?;
    let (above, below) = (me.checked_sub(1), Some(me + 1).filter(|&rank| rank < ranks));
    let started = Instant::now();
    for step in 0..steps {
        let (mine, place) = (band.rows(), step as usize % 2 * 2 * width);
        halos.next_fence(|epoch| {
            epoch.put(above, place + width, &mine[..width])?;
            epoch.put(below, place, &mine[mine.len() - width..])
        })?;
        let bottom = band.cells.len() - width;
        if above.is_some() {
            halos.local().read(place, &mut band.cells[..width])?;
        }
        if below.is_some() {
            halos.local().read(place + width, &mut band.cells[bottom..])?;
        }
        band.step();
    }
    let seconds = started.elapsed().as_secs_f64();

    let mut plate = Band::new(0..width, width)?;
    (0..steps).for_each(|_| plate.step());
    let expected = &plate.rows()[rows.start * width..rows.end * width];
    let mut wrong =
        [band.rows().iter().zip(expected).filter(|(got, wanted)| got != wanted).count()];
    job.world().all_reduce(&mut wrong, Op::Sum)?;
    ensure!(wrong[0] == 0, "{} cells differ from the serial computation", wrong[0]);

    report_route(&job, below)?;
    if me == 0 {
        let rate = (width * width) as f64 * f64::from(steps) / seconds / 1e6;
        println!(
            "{width} x {width} cells, {steps} steps, {ranks} rank(s): {rate:.0} million cell updates/s"
        );
        println!("the result matches the serial computation");
    }
    Ok(())
}

fn report_route(job: &Job, below: Option<usize>) -> Result<()> {
    if let Some(below) = below {
        println!("rank {} to rank {below}: {}", job.rank(), job.route(below)?);
    }
    Ok(job.world().barrier()?)
}
