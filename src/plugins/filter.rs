//! Plugins that narrow the candidates.

mod label_selector;

pub use label_selector::LabelSelector;
