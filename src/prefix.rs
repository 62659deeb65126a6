//! Which pod has which prompts cached: prompts as tokens, tokens as hashed blocks, and their index.

mod blocks;
mod exact;
mod held;
mod ids;
mod index;
mod media;
mod placement;
mod tokens;
mod tree;

pub use blocks::{Blocks, Matches};
pub use exact::{Exact, Fate, Feed};
pub use held::{Stored, TIERS};
pub use index::{Index, Sizing};
pub use media::MediaEstimate;
pub use placement::Placement;
pub use tokens::{Tokens, medium_token};
