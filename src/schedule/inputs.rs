//! Gathers the figures that scorers go by, which are lost once they have become scores.

use std::cell::RefCell;

/// Does nothing until it is opened.
#[derive(Default)]
pub(super) struct Inputs(RefCell<Option<Rows>>);

struct Rows {
    cells: Vec<f64>,
    /// Where the running scorer's row begins.
    start: usize,
    meaning: Option<&'static str>,
}

impl Inputs {
    pub(super) fn open(&self, cells: usize) {
        self.0.replace(Some(Rows { cells: Vec::with_capacity(cells), start: 0, meaning: None }));
    }

    pub(super) fn set_row(&self, meaning: &'static str, values: &[f64]) {
        if let Some(rows) = &mut *self.0.borrow_mut() {
            rows.cells.resize(rows.start, f64::NAN);
            rows.cells.extend_from_slice(values);
            rows.meaning = Some(meaning);
        }
    }

    /// Returns what the row's figures mean, if its scorer gave any.
    pub(super) fn end_row(&self, length: usize) -> Option<&'static str> {
        let mut rows = self.0.borrow_mut();
        let rows = rows.as_mut()?;
        rows.start += length;
        rows.meaning.take()
    }

    pub(super) fn close(&self) -> Vec<f64> {
        self.0.take().map(|rows| rows.cells).unwrap_or_default()
    }
}
