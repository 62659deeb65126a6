//! The ratios as a bar chart, with a panel for each figure.

use svg::Document;
use svg::node::element::{Group, Line, Polygon, Rectangle, Text};

use super::report::{Column, Ratios};

const MARGIN: f64 = 16.0;
const LETTER_WIDTH: f64 = 7.5;
const PANEL_WIDTH: f64 = 280.0;
const LONGEST_BAR: f64 = 210.0;
const BAR_HEIGHT: f64 = 16.0;
/// An overloaded policy would leave the others no room, so bars are cut here and end in a point.
const LARGEST_RATIO: f64 = 2.0;

const INK: &str = "#1f2328";
const FAINT_INK: &str = "#59636e";
const FIRST: &str = "#1f6feb";
const BETTER: &str = "#2da44e";
const WORSE: &str = "#afb8c1";

fn top_of(row: usize) -> f64 {
    100.0 + 22.0 * row as f64
}

fn text(words: &str, x: f64, y: f64) -> Text {
    Text::new(words).set("x", x).set("y", y)
}

fn panel(Column { title, is_higher_better, ratios }: &Column) -> Group {
    let unit = LONGEST_BAR / ratios.iter().copied().fold(1.0, f64::max).min(LARGEST_RATIO);
    let hint = if *is_higher_better { "Higher is better" } else { "Lower is better" };
    let mut panel = Group::new()
        .add(text(title, 0.0, 72.0).set("font-weight", "bold"))
        .add(text(hint, 0.0, 89.0).set("fill", FAINT_INK));
    for (row, &ratio) in ratios.iter().enumerate() {
        let is_better = if *is_higher_better { ratio > 1.0 } else { ratio < 1.0 };
        let colour = if row == 0 {
            FIRST
        } else if is_better {
            BETTER
        } else {
            WORSE
        };
        let (end, top) = ((unit * ratio.min(LARGEST_RATIO)).round(), top_of(row));
        let tip = end + if ratio > LARGEST_RATIO { 8.0 } else { 0.0 };
        let (middle, bottom) = (top + BAR_HEIGHT / 2.0, top + BAR_HEIGHT);
        let corners = format!("0,{top} {end},{top} {tip},{middle} {end},{bottom} 0,{bottom}");
        let digits = if ratio < 10.0 { 2 } else { 0 };
        panel = panel.add(Polygon::new().set("points", corners).set("fill", colour)).add(text(
            &format!("{ratio:.digits$}"),
            tip.max(unit.round()) + 5.0,
            top + 13.0,
        ));
    }
    let line = Line::new().set("x1", unit.round()).set("x2", unit.round());
    panel.add(line.set("y1", top_of(0) - 4.0).set("y2", top_of(ratios.len())).set("stroke", INK))
}

pub(super) fn draw(Ratios { policies, columns }: &Ratios) -> Document {
    let letters = policies.iter().map(|it| it.chars().count()).max().unwrap_or(0);
    let left = 2.0 * MARGIN + LETTER_WIDTH * letters as f64;
    let (width, height) =
        (left + PANEL_WIDTH * columns.len().max(2) as f64, top_of(policies.len()) + MARGIN);
    let title = format!("Simulated, relative to {}", policies.first().map_or("", String::as_str));
    let key =
        "Geometric means over workloads, pod counts and seeds. Green is better than the first row.";
    let mut plot = Document::new()
        .set("viewBox", (0.0, 0.0, width, height))
        .set("font-family", "sans-serif")
        .set("font-size", 13)
        .set("fill", INK)
        .add(Rectangle::new().set("width", width).set("height", height).set("fill", "white"))
        .add(text(&title, MARGIN, 26.0).set("font-size", 16).set("font-weight", "bold"))
        .add(text(key, MARGIN, 45.0).set("fill", FAINT_INK));
    for (row, policy) in policies.iter().enumerate() {
        plot = plot.add(text(policy, left - 10.0, top_of(row) + 13.0).set("text-anchor", "end"));
    }
    for (index, column) in columns.iter().enumerate() {
        let shift = format!("translate({})", left + PANEL_WIDTH * index as f64);
        plot = plot.add(panel(column).set("transform", shift));
    }
    plot
}
