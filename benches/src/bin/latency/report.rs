//! The results as a Markdown table and an SVG chart.

use headstart_benches::millis;

use crate::{MODES, Row, workload::Pace};

pub fn conditions(pace: Pace, repeat: u32) -> String {
    format!(
        "{}\nMedian and spread (largest less smallest) of {repeat} runs, in milliseconds.",
        caption(pace)
    )
}

fn caption(pace: Pace) -> String {
    let Pace { tokens_per_second, first_token_ms, tool_ms } = pace;
    format!(
        "Scripted model: {tokens_per_second} tokens a second, first token after {first_token_ms} ms. \
         A typical call takes {tool_ms} ms."
    )
}

impl Row {
    fn label(&self) -> String {
        format!(
            "{}{}",
            self.workload.name,
            if self.workload.is_control { " (control)" } else { "" }
        )
    }

    fn median(&self, mode: usize) -> f64 {
        millis(self.times[mode].median())
    }
}

pub fn table(rows: &[Row]) -> String {
    let modes = MODES.map(|mode| mode.to_string());
    let mut lines = vec![
        ["workload".to_owned()]
            .into_iter()
            .chain(modes)
            .chain(["bound", "eager / bound", "eager / after-message"].map(String::from))
            .collect(),
    ];
    lines.extend(rows.iter().map(|row| {
        let times = row
            .times
            .iter()
            .map(|time| format!("{:.0} ({:.0})", millis(time.median()), millis(time.spread())));
        let (eager, bound) = (row.median(3), millis(row.bound));
        let ratios = [
            format!("{bound:.0}"),
            format!("{:.3}", eager / bound),
            format!("{:.2}", eager / row.median(1)),
        ];
        [row.label()].into_iter().chain(times).chain(ratios).collect::<Vec<String>>()
    }));
    let width = |column: usize| lines.iter().map(|line| line[column].len()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..lines[0].len()).map(width).collect();
    lines.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
    let line = |cells: &Vec<String>| {
        let cells = cells.iter().zip(&widths).map(|(cell, &width)| format!("| {cell:width$} "));
        cells.collect::<String>() + "|\n"
    };
    lines.iter().map(line).collect()
}

const WIDTH: f64 = 820.0;
const LEFT: f64 = 200.0;
const TOP: f64 = 84.0;
const BAR: f64 = 12.0;
const GROUP: f64 = 66.0;
const COLOURS: [&str; 4] = ["#c3c8cf", "#7d8793", "#8fbdf0", "#1259c3"];

/// One group of bars for each workload, with a mark at its bound.
pub fn chart(rows: &[Row], pace: Pace) -> String {
    let longest = rows.iter().map(|row| row.median(0)).fold(1.0, f64::max);
    let x = |ms: f64| LEFT + ms / longest * (WIDTH - LEFT - 70.0);
    let text = |x: f64, y: f64, style: &str, text: &str| {
        format!(r#"<text x="{x:.0}" y="{y:.0}" {style}>{text}</text>"#)
    };
    let bar = |x: f64, y: f64, width: f64, height: f64, colour: &str| {
        format!(
            r#"<rect x="{x:.1}" y="{y:.0}" width="{width:.1}" height="{height:.0}" fill="{colour}"/>"#
        )
    };
    let height = TOP + GROUP * rows.len() as f64;
    let mut parts = vec![
        format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12" fill="#1b1f24">"##
        ),
        bar(0.0, 0.0, WIDTH, height, "#fff"),
        text(
            16.0,
            24.0,
            r#"font-size="15" font-weight="bold""#,
            "Time to finish a task (shorter is better)",
        ),
        text(16.0, 42.0, "", &caption(pace)),
        bar(LEFT + 480.0, 55.0, 2.0, 16.0, "#d1242f"),
        text(LEFT + 488.0, 67.0, "", "critical path"),
    ];
    for (at, (mode, colour)) in MODES.iter().zip(COLOURS).enumerate() {
        let left = LEFT + 120.0 * at as f64;
        parts.extend([
            bar(left, 57.0, BAR, BAR, colour),
            text(left + 17.0, 67.0, "", &mode.to_string()),
        ]);
    }
    for (at, row) in rows.iter().enumerate() {
        let top = TOP + GROUP * at as f64;
        parts.push(text(LEFT - 10.0, top + 30.0, r#"text-anchor="end""#, &row.label()));
        for (mode, colour) in COLOURS.into_iter().enumerate() {
            let (y, ms) = (top + (BAR + 1.0) * mode as f64, row.median(mode));
            parts.push(bar(LEFT, y, x(ms) - LEFT, BAR, colour));
            parts.push(text(
                x(ms) + 6.0,
                y + 10.0,
                r#"font-size="11""#,
                &format!("{:.2} s", ms / 1e3),
            ));
        }
        parts.push(bar(
            x(millis(row.bound)) - 1.0,
            top - 2.0,
            2.0,
            4.0 * (BAR + 1.0) + 3.0,
            "#d1242f",
        ));
    }
    parts.join("\n") + "\n</svg>\n"
}
