//! The form in which each function documents itself.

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
