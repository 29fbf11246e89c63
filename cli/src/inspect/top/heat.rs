//! The rank-by-rank heat map. Shades carry the meaning, so it reads without colour.

use ratatui::layout::Size;
use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Span};

use super::sample::Matrix;
use crate::inspect::text;

/// Each stands for a quarter of the busiest cell.
const SHADES: [(&str, Color); 4] =
    [("░", Color::Blue), ("▒", Color::Cyan), ("▓", Color::Yellow), ("█", Color::Red)];
/// Room for a shade and a figure.
const WIDE_CELL: usize = 9;

pub struct HeatMap {
    pub lines: Vec<Line<'static>>,
    /// A cell sums this many origins and as many targets.
    pub ranks_per_cell: usize,
    pub busiest: u64,
}

/// Origins run down, and targets across.
pub fn draw(traffic: &Matrix, ranks: usize, room: Size) -> HeatMap {
    let margin = ranks.saturating_sub(1).to_string().len();
    let width = usize::from(room.width).saturating_sub(margin + 1);
    let most_cells = (width / 2).min(usize::from(room.height).saturating_sub(1)).max(1);
    let ranks_per_cell = ranks.div_ceil(most_cells).max(1);
    let cells = ranks.div_ceil(ranks_per_cell).max(1);
    let cell_width = (width / cells).clamp(1, WIDE_CELL);

    let mut sums = vec![vec![0_u64; cells]; cells];
    for (&(from, to), &bytes) in traffic {
        let [row, column] = [from, to].map(|rank| rank as usize / ranks_per_cell);
        if let Some(sum) = sums.get_mut(row).and_then(|row| row.get_mut(column)) {
            *sum = sum.saturating_add(bytes);
        }
    }
    let busiest = sums.iter().flatten().copied().max().unwrap_or(0);

    let cells_per_label = (margin + 1).div_ceil(cell_width);
    let label = |cell| format!("{:<1$}", cell * ranks_per_cell, cells_per_label * cell_width);
    let labels: String = (0..cells).step_by(cells_per_label).map(label).collect();
    let mut lines = vec![Line::from(format!("{:margin$} {labels}", "")).dim()];
    for (row, sums) in sums.iter().enumerate() {
        let label = format!("{:>margin$} ", row * ranks_per_cell).dim();
        let cells = sums.iter().map(|&sum| cell(sum, busiest, cell_width));
        lines.push([label].into_iter().chain(cells).collect());
    }
    HeatMap { lines, ranks_per_cell, busiest }
}

fn cell(bytes: u64, busiest: u64, width: usize) -> Span<'static> {
    if bytes == 0 {
        return format!("{:width$}", "·").dim();
    }
    let quarter = (SHADES.len() as u128 * u128::from(bytes - 1)) / u128::from(busiest);
    let (shade, color) = SHADES[quarter as usize];
    match width {
        WIDE_CELL => format!("{shade} {:7}", text::bytes(bytes).replace(' ', "")).fg(color),
        _ => shade.repeat(width).fg(color),
    }
}
