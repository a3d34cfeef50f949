//! The functions' own documentation, gathered for `system.functions`. `docs/functions.md` is made from it.

use super::files;
use crate::functions::{self, Entry, Topic, aggregates, table_functions};

/// Every entry, with its topic.
pub(crate) fn entries() -> impl Iterator<Item = (&'static str, &'static Entry)> {
    const OTHERS: &[Topic] = &[
        ("Graphs", &[table_functions::TOPICS.0]),
        ("Clusters and keywords", &[table_functions::TOPICS.1]),
        ("Files", &[files::MANUAL]),
    ];
    let others =
        aggregates::TOPICS.iter().chain(OTHERS).map(|&(name, parts)| (name, parts.to_vec()));
    (functions::topics().into_iter().chain(others))
        .flat_map(|(topic, parts)| parts.into_iter().flatten().map(move |entry| (topic, entry)))
}
