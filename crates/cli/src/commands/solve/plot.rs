//! The residual history as an SVG chart.

use anyhow::Result;
use plotters::prelude::*;

const SIZE: (u32, u32) = (720, 440);
/// Where a residual of zero is drawn, unless others are lower still.
const ZERO_DECADE: f64 = -17.0;

/// The history starts before the first iteration. What is not finite is left out.
pub fn svg(title: &str, history: &[f64]) -> Result<String> {
    let decades = || history.iter().map(|residual| residual.log10());
    let zero = decades().filter(|decade| decade.is_finite()).fold(ZERO_DECADE, f64::min);
    let points = decades().enumerate().filter(|point| point.1 < f64::INFINITY);
    let points: Vec<_> = points.map(|(iteration, decade)| (iteration, decade.max(zero))).collect();
    let low = points.iter().map(|point| point.1).fold(-1.0, f64::min).floor();
    let high = points.iter().map(|point| point.1).fold(0.0, f64::max).ceil();

    let mut svg = String::new();
    let area = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .caption(title.replace(char::is_control, " "), ("sans-serif", 20))
        .margin(20)
        .x_label_area_size(40)
        .y_label_area_size(60)
        .build_cartesian_2d(0..history.len().max(2) - 1, low..high)?;
    chart
        .configure_mesh()
        .light_line_style(TRANSPARENT)
        .label_style(("sans-serif", 15))
        .y_labels(((high - low) as usize + 1).min(10))
        .y_label_formatter(&|decade| format!("1e{decade}"))
        .x_desc("iteration")
        .y_desc("relative residual")
        .draw()?;
    chart.draw_series(LineSeries::new(points, RGBColor(0x17, 0x64, 0xab).stroke_width(2)))?;
    area.present()?;
    drop(chart);
    drop(area);
    Ok(svg)
}
