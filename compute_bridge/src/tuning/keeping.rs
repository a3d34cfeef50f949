//! Makes a shader from outside one of this machine's kernels, for the calls on which it was judged faster.

use std::path::PathBuf;

use serde::Serialize;

use super::trial::Contender;
use super::tuner::{Tuner, tunable_called};
use super::{Contest, Verdict};
use crate::backend::Device;
use crate::scheduler::{Judgement, KEPT, Placement, Subject};
use crate::tensor::{Error, Result};

/// A shader that was kept.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Kept {
    /// Its operation.
    pub op: &'static str,
    /// Its file, which is judged again if it changes.
    pub path: Option<PathBuf>,
    /// The shapes on which it is right and the fastest. `None` until it is judged on the present driver.
    pub wins: Option<Vec<String>>,
}

impl Contest {
    /// Whether a shader from outside won it.
    pub fn is_upset(&self) -> bool {
        self.timings.first().is_some_and(|winner| winner.kernel == Contender::OUTSIDE)
    }
}

impl Tuner<'_> {
    pub fn keep(&self, op: &str, source: &str, contests: &[Contest]) -> Result<()> {
        let op = tunable_called(op)?.name;
        self.0
            .executor
            .costs()
            .shelf
            .put(op, source)
            .map_err(|cause| Error::Invalid(format!("cannot keep the shader: {cause}")))?;
        self.note(op, source, contests)
    }

    pub fn forget(&self, op: &str) -> Result<bool> {
        let removed = self.0.executor.costs().shelf.remove(tunable_called(op)?.name);
        removed.map_err(|cause| Error::Invalid(format!("cannot remove the shader: {cause}")))
    }

    pub fn kept(&self) -> Vec<Kept> {
        let costs = self.0.executor.costs();
        let kept = |&op| Kept {
            op,
            path: costs.shelf.path(op),
            wins: costs.kept(op).map(|(_, it)| it.wins.clone()),
        };
        costs.shelf.sources.keys().map(kept).collect()
    }

    /// Judges the kept shaders that the open GPU's driver has not run. One that fails there wins nothing.
    pub fn judge_kept(&self, placement: Placement) -> Result<()> {
        self.0.gpus.get()?;
        for Kept { op, .. } in self.kept().into_iter().filter(|it| it.wins.is_none()) {
            let Some(source) = self.0.executor.costs().shelf.sources.get(op).cloned() else {
                continue;
            };
            match self.judge(op, &source, placement)? {
                Verdict::Correct { timings, .. } => self.note(op, &source, &timings),
                _ => self.note(op, &source, &[]),
            }?;
        }
        Ok(())
    }

    fn note(&self, op: &'static str, source: &str, contests: &[Contest]) -> Result<()> {
        let mut costs = self.0.executor.costs();
        let (capabilities, mut judgement) = (costs.edit(), Judgement::of(source));
        for contest @ Contest { family, dtype, usual, size, .. } in contests {
            let subject = |kernel| Subject { op, family, kernel, dtype: Some(*dtype) };
            judgement.winners.add(
                subject(usual),
                *size,
                if contest.is_upset() { KEPT } else { usual },
            );
            judgement.wins.extend(contest.is_upset().then(|| contest.shape.clone()));
            for own in contest.timings.iter().filter(|it| it.kernel == Contender::OUTSIDE) {
                capabilities.curve_mut(Device::Gpu, subject(KEPT)).learn(
                    *size,
                    own.ms / 1e3,
                    false,
                );
            }
        }
        capabilities.judgements.insert(op.into(), judgement);
        costs.repeats = Default::default();
        costs.save().map(drop).map_err(Error::Invalid)
    }
}
