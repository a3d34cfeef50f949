//! The functions' own documentation, gathered for `system.functions`. `docs/functions.md` is made from it.

use super::files;
use crate::functions::{self, Entry, Topic, aggregates, graphs};

/// Every entry, with its topic.
pub(crate) fn entries() -> impl Iterator<Item = (&'static str, &'static Entry)> {
    const OTHERS: &[Topic] = &[("Graphs", &[graphs::MANUAL]), ("Files", &[files::MANUAL])];
    let topics = [functions::TOPICS, aggregates::TOPICS, OTHERS].into_iter().flatten();
    topics.flat_map(|&(topic, parts)| {
        parts.iter().copied().flatten().map(move |entry| (topic, entry))
    })
}
