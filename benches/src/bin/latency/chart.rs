//! The results as an SVG chart.

use crate::modes::{MODES, Times, percent_saved};

const WIDTH: f64 = 820.0;
const MARGIN: f64 = 16.0;
/// Where the bars begin.
const LEFT: f64 = 200.0;
const LONGEST_BAR: f64 = 410.0;
const BAR_HEIGHT: f64 = 11.0;
const GROUP_HEIGHT: f64 = 58.0;
const COLOURS: [&str; 4] = ["#1259c3", "#8fbdf0", "#7d8793", "#c3c8cf"];
const HEADING: &str = r#"font-size="14" font-weight="bold""#;

/// Groups of bars on one scale.
pub struct Panel {
    pub title: &'static str,
    pub caption: String,
    pub groups: Vec<Group>,
}

/// A bar for each mode.
pub struct Group {
    pub label: String,
    pub times: Times,
}

pub fn svg(panels: &[Panel]) -> String {
    let title =
        "Time from the prompt to the end of the answer, on a paused clock (shorter is better)";
    let mut parts = vec![text(MARGIN, 24.0, r#"font-size="15" font-weight="bold""#, title)];
    for (at, (mode, colour)) in MODES.iter().zip(COLOURS).enumerate() {
        let left = MARGIN + 120.0 * at as f64;
        parts.push(rectangle(left, 38.0, BAR_HEIGHT, BAR_HEIGHT, colour));
        parts.push(text(left + 17.0, 48.0, "", &mode.to_string()));
    }
    parts.push(text(
        WIDTH - MARGIN,
        48.0,
        r#"text-anchor="end""#,
        "eager-reads, the default, against after-message",
    ));

    let mut top = 60.0;
    for panel in panels {
        parts.push(rectangle(MARGIN, top, WIDTH - 2.0 * MARGIN, 1.0, COLOURS[3]));
        parts.push(text(MARGIN, top + 22.0, HEADING, panel.title));
        parts.push(text(MARGIN, top + 39.0, "", &panel.caption));
        top += 52.0;
        let times = panel.groups.iter().flat_map(|group| group.times);
        let longest = times.map(|time| time.as_secs_f64()).fold(1e-3, f64::max);
        for group in &panel.groups {
            parts.extend(bars(group, top, longest));
            top += GROUP_HEIGHT;
        }
    }
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {top}" font-family="sans-serif" font-size="12" fill="#1b1f24">
{}
{}
</svg>
"##,
        rectangle(0.0, 0.0, WIDTH, top, "#fff"),
        parts.join("\n")
    )
}

/// `longest` is the number of seconds that the longest bar of the panel stands for.
fn bars(group: &Group, top: f64, longest: f64) -> Vec<String> {
    let saved = format!("{:.1}% saved", percent_saved(group.times));
    let mut parts = vec![
        text(LEFT - 10.0, top + 28.0, r#"text-anchor="end""#, &group.label),
        text(WIDTH - MARGIN, top + 28.0, &format!(r#"text-anchor="end" {HEADING}"#), &saved),
    ];
    for (at, (time, colour)) in group.times.into_iter().zip(COLOURS).enumerate() {
        let (y, seconds) = (top + (BAR_HEIGHT + 1.0) * at as f64, time.as_secs_f64());
        let width = seconds / longest * LONGEST_BAR;
        parts.push(rectangle(LEFT, y, width, BAR_HEIGHT, colour));
        parts.push(text(
            LEFT + width + 6.0,
            y + 9.0,
            r#"font-size="11""#,
            &format!("{seconds:.2} s"),
        ));
    }
    parts
}

fn text(x: f64, y: f64, style: &str, text: &str) -> String {
    format!(r#"<text x="{x:.0}" y="{y:.0}" {style}>{text}</text>"#)
}

fn rectangle(x: f64, y: f64, width: f64, height: f64, colour: &str) -> String {
    format!(
        r#"<rect x="{x:.1}" y="{y:.0}" width="{width:.1}" height="{height:.0}" fill="{colour}"/>"#
    )
}
