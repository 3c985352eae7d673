//! The residual history as an SVG chart.

const WIDTH: f64 = 720.0;
const HEIGHT: f64 = 440.0;
const LEFT: f64 = 76.0;
const RIGHT: f64 = WIDTH - 30.0;
const TOP: f64 = 44.0;
const BOTTOM: f64 = HEIGHT - 52.0;
const MOST_TICKS: usize = 10;
/// Where a residual of zero is drawn, unless others are lower still.
const ZERO_DECADE: f64 = -17.0;

/// The history starts before the first iteration. What is not finite is left out.
pub fn svg(title: &str, history: &[f64]) -> String {
    let decades = || history.iter().map(|residual| residual.log10());
    let zero = decades().filter(|decade| decade.is_finite()).fold(ZERO_DECADE, f64::min);
    let points = decades().enumerate().filter(|point| point.1 < f64::INFINITY);
    let points: Vec<_> = points.map(|(iteration, decade)| (iteration, decade.max(zero))).collect();
    let low = points.iter().map(|point| point.1).fold(-1.0, f64::min).floor();
    let high = points.iter().map(|point| point.1).fold(0.0, f64::max).ceil();
    let last = history.len().max(2) - 1;
    let x = |iteration: usize| LEFT + (RIGHT - LEFT) * iteration as f64 / last as f64;
    let y = |decade: f64| BOTTOM - (BOTTOM - TOP) * (decade - low) / (high - low);

    let (mut grid, mut labels) = (String::new(), String::new());
    for decade in (low as i32..=high as i32).rev().step_by(round_step((high - low) as usize)) {
        let y = y(decade.into());
        grid += &format!("M{LEFT} {y:.1}H{RIGHT}");
        labels += &format!(
            "<text x='{}' y='{:.1}' text-anchor='end'>1e{decade}</text>\n",
            LEFT - 8.0,
            y + 4.0
        );
    }
    for iteration in (0..=last).step_by(round_step(last)) {
        let x = x(iteration);
        grid += &format!("M{x:.1} {TOP}V{BOTTOM}");
        labels += &format!("<text x='{x:.1}' y='{}'>{iteration}</text>\n", BOTTOM + 18.0);
    }
    let line: Vec<_> =
        points.iter().map(|&(i, decade)| format!("{:.1},{:.1}", x(i), y(decade))).collect();
    let title = title
        .replace(char::is_control, " ")
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;");
    let (middle, centre, line) =
        (f64::midpoint(LEFT, RIGHT), f64::midpoint(TOP, BOTTOM), line.join(" "));
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{HEIGHT}' \
         viewBox='0 0 {WIDTH} {HEIGHT}' font-family='sans-serif' font-size='13' text-anchor='middle'>
<rect width='100%' height='100%' fill='white'/>
<path d='{grid}' stroke='#ddd'/>
{labels}<text x='{middle}' y='26' font-size='16'>{title}</text>
<text x='{middle}' y='{}'>iteration</text>
<text transform='translate(20 {centre}) rotate(-90)'>relative residual</text>
<polyline points='{line}' fill='none' stroke='#1764ab' stroke-width='2' stroke-linejoin='round'/>
</svg>
",
        HEIGHT - 12.0
    )
}

/// The least of 1, 2, 5, 10, 20 and so on that gives few enough ticks.
fn round_step(span: usize) -> usize {
    let mut steps = (0..18).flat_map(|power| [1, 2, 5].map(|digit| digit * 10usize.pow(power)));
    steps.find(|step| span / step <= MOST_TICKS).unwrap_or(span)
}
