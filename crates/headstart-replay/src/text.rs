//! A report as text, in 80 columns.

use std::fmt::{self, Formatter};

use crate::{
    report::{Report, Savings, percent_saved},
    rows::{AFTER_MESSAGE, DEFAULT, HEDGED, SEQUENTIAL},
};

const BAR_WIDTH: f64 = 72.0;

impl fmt::Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{} in {}: {} and {}, on a paused clock.\n",
            count(self.sessions, "session", "sessions"),
            count(self.files, "file", "files"),
            count(self.replies, "reply", "replies"),
            count(self.calls, "call", "calls"),
        )?;
        write_table(self, f)?;
        let saved = |row| percent_saved(self.time_of(DEFAULT), self.time_of(row));
        writeln!(
            f,
            "\nThe default saves {:.2}% against {AFTER_MESSAGE}, and {:.2}% against {SEQUENTIAL}.",
            saved(AFTER_MESSAGE),
            saved(SEQUENTIAL),
        )?;
        match self.guesses {
            0 => writeln!(
                f,
                "Reading ahead made no guesses. It needs the calls' inputs and results."
            )?,
            made => writeln!(
                f,
                "Reading ahead made {}, and calls took {}.\n\
                 Asking ahead brings the first word {:.1}% sooner, for {:.1}% more requests.",
                count(made, "guess", "guesses"),
                self.guesses_taken,
                percent_saved(self.first_words[1], self.first_words[0]),
                self.extra_requests as f64 * 100.0 / self.replies.max(1) as f64,
            )?,
        }
        writeln!(
            f,
            "Hedging saves {:.2}% on top, for {:.1}% more requests. This is an estimate:\n\
             the first token of each second request is drawn from the same file.",
            percent_saved(self.time_of(HEDGED), self.time_of(DEFAULT)),
            self.hedges as f64 * 100.0 / self.replies.max(1) as f64,
        )?;
        write_bar(self, f)
    }
}

fn write_table(report: &Report, f: &mut Formatter<'_>) -> fmt::Result {
    writeln!(f, "{:41}{:-^37}", "", " saved in single sessions ")?;
    write!(f, "{:14}{:>14}", "mode", "time")?;
    for heading in ["saved", "least", "median", "90th pct", "most"] {
        write!(f, "{heading:>10}")?;
    }
    writeln!(f)?;
    for row in &report.rows {
        let name = if row.name == HEDGED { "hedged (est.)" } else { row.name };
        write!(f, "{name:14}{:>12.2} s", row.time.as_secs_f64())?;
        if row.name == AFTER_MESSAGE {
            writeln!(f, "{:>10}", "baseline")?;
            continue;
        }
        let Savings { total, min, median, p90, max } = row.saved;
        for percent in [total, min, median, p90, max] {
            write!(f, "{percent:>9.2}%")?;
        }
        writeln!(f)?;
    }
    Ok(())
}

fn write_bar(report: &Report, f: &mut Formatter<'_>) -> fmt::Result {
    let split = report.split;
    let parts = [
        ("·", "first tokens", split.first_tokens),
        ("░", "writing", split.writing),
        ("▒", "guards", split.guards),
        ("█", "tools", split.tools),
    ];
    let total: f64 = parts.iter().map(|&(.., millis)| millis as f64).sum();
    if total == 0.0 {
        return Ok(());
    }
    let (mut bar, mut legend, mut share_so_far) = (String::new(), Vec::new(), 0.0);
    for (glyph, name, millis) in parts.into_iter().filter(|&(.., millis)| millis > 0) {
        let share = millis as f64 / total;
        share_so_far += share;
        let cells = (share_so_far * BAR_WIDTH).round() as usize - bar.chars().count();
        bar += &glyph.repeat(cells);
        legend.push(format!("{glyph} {name} {:.0}%", share * 100.0));
    }
    writeln!(f, "\nWhere the time goes under {DEFAULT}:\n{bar}\n{}", legend.join("   "))
}

fn count(number: usize, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}
