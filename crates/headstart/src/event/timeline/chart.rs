//! A timeline as text.

use std::{fmt, time::Duration};

use super::record::{GuessFate, Timeline, printable};

const LABEL_WIDTH: usize = 16;
const WAITING: char = '·';
const WRITING: char = '░';
const RUNNING: char = '█';
const UNUSED: char = '▒';

impl Timeline {
    /// Draws the timeline in `width` columns, one row for the model and one for each call, with
    /// nested runs indented. `░` is the model writing, `·` is waiting and `█` is a tool running.
    /// A guess has a row too, marked `?`, and is drawn with `▒` if it was not used.
    ///
    /// The bars' full width stands for `span`. Give several charts the same span to compare them,
    /// or this timeline's [`ended`](Self::ended) to fill the width.
    pub fn chart(&self, width: usize, span: Duration) -> impl fmt::Display + '_ {
        let columns = width.saturating_sub(LABEL_WIDTH + 1).clamp(1, 1000);
        let scale = Scale { columns, span: span.max(Duration::from_nanos(1)) };
        fmt::from_fn(move |f| scale.draw(f, self, 0))
    }
}

#[derive(Clone, Copy)]
struct Scale {
    columns: usize,
    span: Duration,
}

impl Scale {
    fn draw(self, f: &mut fmt::Formatter<'_>, timeline: &Timeline, depth: usize) -> fmt::Result {
        let model = timeline.requests.iter().flat_map(|request| {
            let first = request.first_content.unwrap_or(request.ended);
            [(request.sent, first, WAITING), (first, request.ended, WRITING)]
        });
        self.row(f, depth, "model", model)?;
        for call in &timeline.calls {
            let started = call.started.unwrap_or(call.ended);
            let bars = [(call.opened, call.complete, WRITING), (call.complete, started, WAITING)];
            let running = call
                .started
                .map(|started| (started, call.task_ended.unwrap_or(call.ended), RUNNING));
            self.row(f, depth, &call.name, bars.into_iter().chain(running))?;
            call.nested.iter().try_for_each(|nested| self.draw(f, nested, depth + 1))?;
        }
        for guess in &timeline.guesses {
            let is_used = matches!(guess.fate, GuessFate::Taken(_) | GuessFate::Shown);
            let bar = (guess.started, guess.ended, if is_used { RUNNING } else { UNUSED });
            self.row(f, depth, &format!("?{}", guess.name), std::iter::once(bar))?;
        }
        for guess in &timeline.guessed_requests {
            let bar = (
                guess.sent,
                guess.ended,
                if guess.head_start.is_some() { WRITING } else { UNUSED },
            );
            self.row(f, depth, "?model", std::iter::once(bar))?;
        }
        Ok(())
    }

    fn row(
        self,
        f: &mut fmt::Formatter<'_>,
        depth: usize,
        label: &str,
        bars: impl Iterator<Item = (Duration, Duration, char)>,
    ) -> fmt::Result {
        let mut cells = vec![' '; self.columns];
        for (from, to, glyph) in bars {
            // However short a run was, it shows.
            let least = usize::from(glyph == RUNNING || glyph == UNUSED);
            let from = self.column(from).min(self.columns - least);
            cells[from..self.column(to).max(from + least)].fill(glyph);
        }
        let label = "  ".repeat(depth) + &printable(label);
        let bars: String = cells.into_iter().collect();
        writeln!(f, "{}", format!("{label:LABEL_WIDTH$.LABEL_WIDTH$} {bars}").trim_end())
    }

    fn column(self, at: Duration) -> usize {
        (at.div_duration_f64(self.span).min(1.0) * self.columns as f64).round() as usize
    }
}
