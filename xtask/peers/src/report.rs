//! The table and the chart of docs/performance.md.

use std::fmt::Write;
use std::path::PathBuf;

use anyhow::Result;

use crate::results::{self, RATIO_CAP, Row, mean, worst};

const LABEL_WIDTH: f64 = 300.0;
const PLOT_WIDTH: f64 = 560.0;
const MARGIN: f64 = 44.0;
const ROW_HEIGHT: f64 = 22.0;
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
        Ok(std::fs::write(self.file.with_extension("svg"), chart(&benchmarks)?)?)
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

fn chart(benchmarks: &[Vec<Row>]) -> Result<String> {
    let (lowest, highest) = (TICKS[0], TICKS[TICKS.len() - 1]);
    let x = |ratio: f64| {
        LABEL_WIDTH + PLOT_WIDTH * (ratio.clamp(lowest, highest) / lowest).log(highest / lowest)
    };
    let bottom = MARGIN + ROW_HEIGHT * benchmarks.len() as f64;
    let (width, height) = (x(highest) + MARGIN, bottom + MARGIN);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {width} {height}' width='{width}' \
         font-family='sans-serif' font-size='12'>\n<rect width='100%' height='100%' fill='white'/>\n\
         <text x='{:.0}' y='22' text-anchor='middle'>The peer's time over ours: a dot for each \
         problem, and a bar for their mean</text>\n",
        x(1.0)
    );
    for tick in TICKS {
        let (x, colour) = (x(tick), if tick == 1.0 { "#444" } else { "#ddd" });
        writeln!(svg, "<path d='M{x:.0} {MARGIN}V{bottom}' stroke='{colour}'/>")?;
        writeln!(svg, "<text x='{x:.0}' y='{}' text-anchor='middle'>{tick}</text>", bottom + 18.0)?;
    }
    for (place, rows) in benchmarks.iter().enumerate() {
        let (y, name) = (MARGIN + ROW_HEIGHT * (place as f64 + 0.5), &rows[0].benchmark);
        writeln!(
            svg,
            "<text x='{}' y='{}' text-anchor='end'>{name}</text>",
            LABEL_WIDTH - 12.0,
            y + 4.0
        )?;
        for ratio in rows.iter().map(Row::installed) {
            let colour = if ratio < 1.0 { "#d55e00" } else { "#0072b2" };
            write!(
                svg,
                "<circle cx='{:.0}' cy='{y}' r='3' fill='{colour}' opacity='.4'/>",
                x(ratio)
            )?;
        }
        let mean = x(mean(rows, Row::installed, RATIO_CAP));
        writeln!(svg, "<path d='M{mean:.0} {}v16' stroke='black' stroke-width='2.5'/>", y - 8.0)?;
    }
    Ok(svg + "</svg>\n")
}
