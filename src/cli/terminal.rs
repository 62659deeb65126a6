//! Text for a terminal. Clients choose names, so nothing in one may act on it.

use comfy_table::presets::NOTHING;
use comfy_table::{CellAlignment, Table};

/// What is shown for a figure that is unknown.
const NONE: &str = "-";
/// One long name would push a table's other columns off the screen.
const WIDEST_CELL: usize = 72;

/// Escapes control characters, and those that reorder or break a line, as JSON does.
pub(super) fn printable(text: &str) -> String {
    let escape = |it: char| match it.is_control()
        || matches!(it, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    {
        true => format!("\\u{:04x}", u32::from(it)),
        false => it.to_string(),
    };
    text.chars().map(escape).collect()
}

pub(super) fn or_none(text: Option<impl ToString>) -> String {
    text.map(|it| it.to_string()).filter(|it| !it.is_empty()).unwrap_or(NONE.into())
}

pub(super) fn shortened(text: &str) -> String {
    match text.char_indices().nth(WIDEST_CELL) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

pub(super) fn period(seconds: f64) -> String {
    match seconds {
        ..0.001 => format!("{:.0} µs", seconds * 1e6),
        ..1.0 => format!("{:.0} ms", seconds * 1e3),
        ..120.0 => format!("{seconds:.1} s"),
        _ => format!("{:.0} min", seconds / 60.0),
    }
}

/// Lines up `rows`. The columns in `figures` are set to the right.
pub(super) fn table<R: IntoIterator<Item: AsRef<str>>>(
    rows: impl IntoIterator<Item = R>,
    figures: std::ops::Range<usize>,
) -> String {
    let mut table = Table::new();
    table.load_style(NOTHING);
    table.add_rows(
        rows.into_iter()
            .map(|row| row.into_iter().map(|it| printable(it.as_ref())).collect::<Vec<_>>()),
    );
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if figures.contains(&index) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt() + "\n"
}

/// The same, under a header.
pub(super) fn titled<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
    figures: std::ops::Range<usize>,
) -> String {
    table([header.map(String::from)].into_iter().chain(rows), figures)
}
