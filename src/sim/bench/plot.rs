//! Draws the pickers' CPU per request.

use svg::Document;
use svg::node::element::{Rectangle, Text};

const WIDTH: f64 = 720.0;
const LEFT: f64 = 110.0;
const LONGEST_BAR: f64 = 510.0;
const LINE: f64 = 20.0;

/// A case's name, and each picker's name and milliseconds.
pub(super) type Group = (String, Vec<(String, f64)>);

/// Each group has a scale of its own.
pub(super) fn draw(groups: &[Group]) -> Document {
    let height = LINE * (2 + groups.iter().map(|it| it.1.len() + 2).sum::<usize>()) as f64;
    let text = |words: &str, x: f64, y: f64| Text::new(words).set("x", x).set("y", y);
    let mut plot = Document::new()
        .set("viewBox", (0.0, 0.0, WIDTH, height))
        .set("font-family", "sans-serif")
        .set("font-size", 13)
        .add(Rectangle::new().set("width", WIDTH).set("height", height).set("fill", "white"))
        .add(text("The picker's CPU per request, through Envoy. Shorter is better.", 8.0, LINE));
    let mut y = LINE;
    for (case, bars) in groups {
        y += 2.0 * LINE;
        plot = plot.add(text(case, 8.0, y).set("font-weight", "bold"));
        let most = bars.iter().map(|it| it.1).fold(0.0, f64::max);
        for (name, millis) in bars {
            y += LINE;
            let length = (LONGEST_BAR * millis / most).ceil();
            let bar = Rectangle::new().set("x", LEFT).set("y", y - 12.0).set("height", 15);
            let colour = if name == "podpick" { "#1f6feb" } else { "#8c959f" };
            plot = plot
                .add(text(name, 16.0, y))
                .add(bar.set("width", length).set("fill", colour))
                .add(text(&format!("{millis:.3} ms"), LEFT + length + 6.0, y));
        }
    }
    plot
}
