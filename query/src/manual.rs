//! The functions' own documentation, gathered for `system.functions`. `docs/functions.md` is made from it.

use crate::{aggregates, files, functions, graphs};

#[derive(Debug)]
pub(crate) struct Entry {
    pub call: &'static str,
    pub about: &'static str,
    /// A query that needs no table.
    pub example: &'static str,
}

impl Entry {
    pub fn name(&self) -> &'static str {
        self.call.split('(').next().unwrap_or(self.call)
    }
}

pub(crate) type Topic = (&'static str, &'static [&'static [Entry]]);

/// Every entry, with its topic.
pub(crate) fn entries() -> impl Iterator<Item = (&'static str, &'static Entry)> {
    const OTHERS: &[Topic] = &[("Graphs", &[graphs::MANUAL]), ("Files", &[files::MANUAL])];
    let topics = [functions::TOPICS, aggregates::TOPICS, OTHERS].into_iter().flatten();
    topics.flat_map(|&(topic, parts)| {
        parts.iter().copied().flatten().map(move |entry| (topic, entry))
    })
}
