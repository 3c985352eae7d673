//! The table and the chart of docs/performance.md.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use plotters::prelude::*;

use crate::results::{self, RATIO_CAP, Row, mean, worst};

const WIDTH: u32 = 900;
const LABEL_WIDTH: u32 = 300;
const ROW_HEIGHT: u32 = 22;
/// The axis is logarithmic, and a ratio beyond it is drawn at its end.
const TICKS: [f64; 7] = [0.35, 0.5, 0.7, 1.0, 1.4, 2.0, 3.0];

#[derive(clap::Args)]
pub struct Report {
    /// The results file. The chart is written beside it, as an SVG file
    file: PathBuf,
}

impl Report {
    pub fn run(&self) -> Result<()> {
        let benchmarks = grouped(&results::read(&self.file)?, |row| &row.benchmark);
        print!("{}", table(&benchmarks)?);
        draw(&benchmarks, &self.file.with_extension("svg"))
    }
}

/// In the order of their first rows.
fn grouped(rows: &[Row], key: fn(&Row) -> &String) -> Vec<Vec<Row>> {
    let mut groups: Vec<Vec<Row>> = Vec::new();
    for row in rows {
        match groups.iter_mut().find(|group| key(&group[0]) == key(row)) {
            Some(group) => group.push(row.clone()),
            None => groups.push(vec![row.clone()]),
        }
    }
    groups
}

fn table(benchmarks: &[Vec<Row>]) -> Result<String> {
    let mut text =
        "| Benchmark | Problems | Mean | Worst | Not capped | Tuned | Well chosen | By set |\n"
            .to_owned();
    writeln!(text, "{}|", "|---".repeat(8))?;
    for rows in benchmarks {
        let sets = grouped(rows, |row| &row.set);
        let of_set =
            |set: &Vec<Row>| format!("{} {:.2}", set[0].set, mean(set, Row::installed, RATIO_CAP));
        let by_set: Vec<_> = sets.iter().filter(|_| sets.len() > 1).map(of_set).collect();
        writeln!(
            text,
            "| {} | {} | **{:.2}** | {:.2} | {:.2} | {:.2} | {} | {} |",
            rows[0].benchmark,
            rows.len(),
            mean(rows, Row::installed, RATIO_CAP),
            worst(rows, Row::installed),
            mean(rows, Row::installed, f64::INFINITY),
            mean(rows, Row::tuned, RATIO_CAP),
            rows.iter().filter(|row| row.installed_us <= 1.1 * row.tuned_us).count(),
            by_set.join(", "),
        )?;
    }
    Ok(text)
}

fn draw(benchmarks: &[Vec<Row>], file: &Path) -> Result<()> {
    let ((lowest, highest), count) = ((TICKS[0], TICKS[TICKS.len() - 1]), benchmarks.len() as i32);
    let area = SVGBackend::new(file, (WIDTH, ROW_HEIGHT * (count as u32 + 5))).into_drawing_area();
    area.fill(&WHITE)?;
    let ratios = (lowest..highest).log_scale().with_key_points(TICKS.to_vec());
    let mut chart = ChartBuilder::on(&area)
        .caption(
            "The peer's time over ours: a dot for each problem, and a bar for their mean",
            ("sans-serif", 16),
        )
        .margin(14)
        .x_label_area_size(24)
        .y_label_area_size(LABEL_WIDTH)
        .build_cartesian_2d(ratios, -count..1)?;
    let name = |place: &i32| {
        benchmarks.get(-place as usize).map_or_else(String::new, |rows| rows[0].benchmark.clone())
    };
    chart
        .configure_mesh()
        .disable_y_mesh()
        .label_style(("sans-serif", 15))
        .y_labels(count as usize + 2)
        .y_label_formatter(&name)
        .draw()?;
    chart.draw_series(LineSeries::new([(1.0, -count), (1.0, 1)], BLACK))?;
    for (rows, place) in benchmarks.iter().zip((-count..=0).rev()) {
        chart.draw_series(rows.iter().map(Row::installed).map(|ratio| {
            let colour =
                if ratio < 1.0 { RGBColor(0xd5, 0x5e, 0) } else { RGBColor(0, 0x72, 0xb2) };
            Circle::new((ratio.clamp(lowest, highest), place), 3, colour.mix(0.4).filled())
        }))?;
        let at = EmptyElement::at((mean(rows, Row::installed, RATIO_CAP), place));
        chart.draw_series([at + Rectangle::new([(-1, -8), (1, 8)], BLACK.filled())])?;
    }
    Ok(area.present()?)
}
