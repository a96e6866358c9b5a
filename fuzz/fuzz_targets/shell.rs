//! A command that is taken for a read holds no write. No command is run.

#![no_main]

use headstart_fuzz::expand;
use headstart_tools::fuzzing::only_reads;

#[rustfmt::skip]
const PIECES: &[&str] = &[
    "echo ", "cat ", "ls ", "touch x", "x", "1", "-", " ", "\n", ";", "&", "|", "&&", ">", ">>", "<",
    ">&", "<<E\n", "\nE\n", "<<<", "/dev/null", "$", "$(", "${x:-", "$'", "(", ")", "{ ", "}", "`",
    "'", "\"", "\\", "#", "=", "*", "[", "]", "!", "if ", "; then ", "; fi", "for x in ", "; do ",
    "; done", "case x in ", "; esac", "$(touch x)", "`touch x`", "<(touch x)",
];

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let bytes = expand(data, PIECES);
    let command = &*String::from_utf8_lossy(&bytes);
    if only_reads(command) {
        assert!(!plainly_writes(command), "{command:?}");
        // An open quote, comment or here-document must not hide what follows.
        assert!(!only_reads(&format!("{command}\n\ntouch x")), "{command:?}");
    }
});

/// Whether the command redirects to a file or substitutes `touch`, by a reading that shares nothing
/// with the classifier's. It gives up at the first thing that it cannot follow.
fn plainly_writes(command: &str) -> bool {
    let (mut rest, mut in_quotes, mut starts_word) = (command, false, true);
    while let Some(next) = rest.chars().next() {
        let starts = |texts: &[&str]| texts.iter().any(|text| rest.starts_with(text));
        if starts(&["$(touch x)", "`touch x`"]) || (!in_quotes && starts(&["<(touch x)"])) {
            return true;
        }
        if starts(&["$(", "${", "$[", "$'", "$$", "`", "<<", "\\\n"]) {
            return false;
        }
        rest = &rest[next.len_utf8()..];
        let past = |end| rest.split_once(end).map_or("", |(_, after)| after);
        match next {
            '\\' => rest = &rest[rest.ceil_char_boundary(1)..],
            '"' => in_quotes = !in_quotes,
            _ if in_quotes => {}
            '\'' => rest = past('\''),
            '#' if starts_word => {
                rest = past('\n');
                continue;
            }
            '>' if rest.trim_start_matches(['&', '|', ' ']).starts_with(char::is_alphabetic) => {
                return true;
            }
            _ => {}
        }
        starts_word = !in_quotes && " \t\n;&|()<>".contains(next);
    }
    false
}
