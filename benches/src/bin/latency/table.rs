//! The results as Markdown tables.

use headstart_benches::millis;

use crate::{
    drawn::{self, Draw},
    made_up,
    modes::{MODES, percent_saved},
    turns,
    workload::Pace,
};

pub fn of_turns(rows: &[turns::Row], conversations: u32) -> String {
    let headings = ["extra requests", "lookups", "sooner", "all turns", "sooner", "requests"];
    let mut lines = vec![headings.map(String::from).into()];
    for row in rows {
        lines.push(vec![
            row.cap.map_or("no speculation".to_owned(), |cap| format!("at most {cap}")),
            format!("{:.0}", millis(row.lookups)),
            format!("{:.2}", rows[0].lookups.div_duration_f64(row.lookups)),
            format!("{:.0}", millis(row.all)),
            format!("{:.2}", rows[0].all.div_duration_f64(row.all)),
            format!("{:.2}", row.requests),
        ]);
    }
    format!(
        "{conversations} drawn conversations with a made-up shop, on a paused clock: the mean wait in\n\
         milliseconds from the caller's last word to the first word of the answer.\n\n{}",
        markdown(lines)
    )
}

pub fn of_made_up(rows: &[made_up::Row], pace: Pace, repeat: u32) -> String {
    let mut headings = vec!["task".to_owned()];
    headings.extend(MODES.map(|mode| mode.to_string()));
    headings.extend(["saved", "bound", "real clock", "real / bound"].map(String::from));
    let mut lines = vec![headings];
    for row in rows {
        let mut cells = vec![row.label()];
        cells.extend(row.times.map(|time| format!("{:.0}", millis(time))));
        cells.extend([
            format!("{:.0}%", percent_saved(row.times)),
            format!("{:.0}", millis(row.bound)),
            format!("{:.0} ({:.0})", millis(row.real.median()), millis(row.real.spread())),
            format!("{:.3}", row.real.median().div_duration_f64(row.bound)),
        ]);
        lines.push(cells);
    }
    format!(
        "Made-up tasks, in milliseconds on a paused clock. \"Saved\" is the default against after-message.\n\
         {pace}\n\
         \"Real clock\" is the default over HTTP: the median and spread (largest less smallest) of {repeat} runs.\n\n{}",
        markdown(lines)
    )
}

pub fn of_drawn(rows: &[drawn::Row], draw: Draw) -> String {
    let headings =
        ["sessions", "first tokens", "writing", "tools", "saved", "saved against sequential"];
    let mut lines = vec![headings.map(String::from).into()];
    for row in rows {
        for (source, replayed) in [("drawn", &row.drawn), ("traces", &row.traces)] {
            let times @ [default, .., sequential] = replayed.times();
            let mut cells = vec![format!("{}, {source}", row.name)];
            cells.extend(replayed.split().map(|percent| format!("{percent:.0}%")));
            cells.push(format!("{:.2}%", percent_saved(times)));
            cells.push(format!("{:.1}%", 100.0 * (1.0 - default.div_duration_f64(sequential))));
            lines.push(cells);
        }
    }
    let Draw { tasks, seed } = draw;
    format!(
        "{tasks} tasks of each shape, drawn with seed {seed} and replayed on a paused clock, beside the\n\
         stored figures of the traces that the shape comes from. The split of time is the default's.\n\n{}",
        markdown(lines)
    )
}

/// The first line is the headings.
fn markdown(mut lines: Vec<Vec<String>>) -> String {
    let width = |column: usize| lines.iter().map(|line| line[column].len()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..lines[0].len()).map(width).collect();
    lines.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
    let line = |cells: &Vec<String>| {
        let cells = cells.iter().zip(&widths).map(|(cell, &width)| format!("| {cell:width$} "));
        cells.collect::<String>() + "|\n"
    };
    lines.iter().map(line).collect()
}
