//! Latency and bandwidth against size, as SVG.

use anyhow::{Result, ensure};
use plotters::coord::Shift;
use plotters::prelude::*;

use super::case::{Operation, name};
use super::report::{Report, Row, time};
use crate::inspect::text::bytes;

const SIZE: (u32, u32) = (960, 380);
const FONT: (&str, u32) = ("sans-serif", 15);
/// They can be told apart with any kind of colour blindness.
const COLORS: [(Operation, RGBColor); 3] = [
    (Operation::Put, RGBColor(0, 114, 178)),
    (Operation::Get, RGBColor(213, 94, 0)),
    (Operation::Accumulate, RGBColor(0, 158, 115)),
];

struct Line {
    label: String,
    style: ShapeStyle,
    /// The logarithm of the size, and a figure.
    points: Vec<(f64, f64)>,
}

/// Draws the operations that have sizes, on the first kind of memory.
pub fn draw(report: &Report) -> Result<String> {
    let line = |operation, label, style, figure: fn(&Row) -> Option<f64>| {
        let rows = report.rows.iter().filter(|row| {
            row.case.operation == operation && row.case.memory == report.rows[0].case.memory
        });
        let point = |row: &Row| Some(((row.case.bytes as f64).log2(), figure(row)?));
        let mut points: Vec<_> = rows.filter_map(point).collect();
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        (!points.is_empty()).then_some(Line { label, style, points })
    };
    let ours = |figure| {
        COLORS.map(|(operation, color)| {
            line(operation, name(operation), color.stroke_width(2), figure)
        })
    };
    let mut latencies: Vec<_> =
        ours(|row| Some(row.figures.latency.median)).into_iter().flatten().collect();
    ensure!(!latencies.is_empty(), "a chart needs figures for put, get or accumulate");
    latencies.extend(line(Operation::Get, report.path.clone(), BLACK.into(), |row| row.limit));
    let bandwidths: Vec<_> =
        ours(|row| Some(row.bytes_per_second())).into_iter().flatten().collect();

    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
        page.fill(&WHITE)?;
        let (left, right) = page.split_horizontally(SIZE.0 / 2);
        let transport = report.transport;
        panel(&left, &format!("Median latency over {transport}"), &latencies, |&y| time(y))?;
        let title = format!("Bandwidth of bursts over {transport}");
        panel(&right, &title, &bandwidths, |&y| format!("{}/s", bytes(y as u64)))?;
        page.present()?;
    }
    Ok(svg)
}

fn panel(
    area: &DrawingArea<SVGBackend<'_>, Shift>,
    title: &str,
    lines: &[Line],
    label: fn(&f64) -> String,
) -> Result<()> {
    let range = |axis: fn(&(f64, f64)) -> f64| {
        let values = lines.iter().flat_map(|line| &line.points).map(axis);
        values
            .fold((f64::MAX, f64::MIN), |(least, most), value| (least.min(value), most.max(value)))
    };
    let ((left, right), (bottom, top)) = (range(|point| point.0), range(|point| point.1));
    let mut chart = ChartBuilder::on(area)
        .caption(title, (FONT.0, FONT.1 + 4))
        .margin(16)
        .x_label_area_size(24)
        .y_label_area_size(76)
        .build_cartesian_2d(left - 0.5..right + 0.5, (bottom / 2.0..top * 2.0).log_scale())?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .label_style(FONT)
        .x_labels(6)
        .x_label_formatter(&|size| bytes(size.exp2() as u64))
        .y_label_formatter(&label)
        .draw()?;
    for &Line { ref label, style, ref points } in lines {
        chart
            .draw_series(LineSeries::new(points.clone(), style.filled()).point_size(2))?
            .label(label)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    let mut legend = chart.configure_series_labels();
    Ok(legend.position(SeriesLabelPosition::UpperLeft).label_font(FONT).draw()?)
}
