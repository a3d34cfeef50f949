//! Several operations as one call, so that what lies between them can stay on the device.

mod chain;

use std::ops::Deref;

pub(crate) use self::chain::Chain;
pub use self::chain::Link;
use crate::ops::Stage;
use crate::tensor::Result;

/// The stages of one call. Each is made afresh over the memory of the result before it.
pub(crate) trait Program {
    fn len(&self) -> usize;

    /// Stage `index`, where `previous` is or will be the result of the one before.
    fn stage<'a>(&'a self, index: usize, previous: &'a [u8]) -> Result<StageRef<'a>>;
}

pub(crate) enum StageRef<'a> {
    Borrowed(&'a dyn Stage),
    Owned(Box<dyn Stage + 'a>),
}

impl<'a> Deref for StageRef<'a> {
    type Target = dyn Stage + 'a;

    fn deref(&self) -> &Self::Target {
        match self {
            Self::Borrowed(stage) => *stage,
            Self::Owned(stage) => &**stage,
        }
    }
}

/// A program of one operation.
pub(crate) struct Single<'a>(pub &'a dyn Stage);

impl Program for Single<'_> {
    fn len(&self) -> usize {
        1
    }

    fn stage<'a>(&'a self, _: usize, _: &'a [u8]) -> Result<StageRef<'a>> {
        Ok(StageRef::Borrowed(self.0))
    }
}
