//! What the scheduler runs as one call: a lone operation, or the stages of a program.

use std::ops::Range;
use std::time::Duration;

use crate::backend::Throttle;
use crate::ops::Stage;
use crate::tensor::{Error, Result};

pub(crate) type StageUser<'a> = dyn FnMut(&dyn Stage) -> Result<()> + 'a;

/// Stages in order. Each is made afresh over the memory of the results before it.
pub(crate) trait Stages: Sync {
    fn len(&self) -> usize;

    /// Lends stage `index` to `user`. `results` are, or will be, those of the stages before it.
    fn lend(&self, index: usize, results: &[&[u8]], user: &mut StageUser<'_>) -> Result<()>;

    /// The earlier stages whose results stage `index` reads.
    fn reads(&self, _index: usize) -> Vec<usize> {
        Vec::new()
    }

    /// Whether the caller gets the result of stage `index`.
    fn is_output(&self, _index: usize) -> bool {
        true
    }

    /// The end of the stages from `first` on that `threads` cores can run tile by tile.
    fn pipeline_end(&self, first: usize, _threads: usize) -> usize {
        first + 1
    }

    /// Runs such `stages` on the current rayon pool, and gives the time that the threads spent in each.
    /// `outs` has memory for the results that outlast their tiles.
    fn run_pipeline(
        &self,
        _stages: Range<usize>,
        _results: &[&[u8]],
        _outs: Vec<Option<&mut [u8]>>,
        _throttle: &Throttle<'_>,
    ) -> Result<Vec<Duration>> {
        Err(Error::Invalid("a lone operation is no pipeline".into()))
    }
}

/// What `work` makes of stage `index`.
pub(crate) fn with_stage<R>(
    stages: &dyn Stages,
    index: usize,
    results: &[&[u8]],
    work: impl FnOnce(&dyn Stage) -> Result<R>,
) -> Result<R> {
    let (mut work, mut outcome) = (Some(work), None);
    stages.lend(index, results, &mut |stage| {
        outcome = work.take().map(|work| work(stage));
        Ok(())
    })?;
    outcome.unwrap_or_else(|| Err(Error::Invalid("a stage was not lent".into())))
}

pub(crate) struct Single<'a>(pub &'a dyn Stage);

impl Stages for Single<'_> {
    fn len(&self) -> usize {
        1
    }

    fn lend(&self, _: usize, _: &[&[u8]], user: &mut StageUser<'_>) -> Result<()> {
        user(self.0)
    }
}
