//! The kernels that tuning found fastest.

use serde::{Deserialize, Serialize};

use super::Subject;
use crate::tensor::Dtype;

/// A winner says nothing about calls that are this many times smaller.
const REACH: f64 = 4.0;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Winners(Vec<Winner>);

/// Of one size, among the shapes of a family for which the built-in rule picks `usual`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Winner {
    op: String,
    family: String,
    dtype: Option<Dtype>,
    usual: String,
    size: f64,
    kernel: String,
}

/// How a kept shader did on one driver.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Judgement {
    checksum: u32,
    pub winners: Winners,
    /// The shapes on which it was the fastest.
    pub wins: Vec<String>,
}

impl Judgement {
    pub fn of(source: &str) -> Self {
        Self { checksum: crc32fast::hash(source.as_bytes()), ..Self::default() }
    }

    pub fn is_of(&self, source: &str) -> bool {
        self.checksum == Self::of(source).checksum
    }
}

impl Winners {
    /// The winner at the nearest size. The kernel of `class` is the usual one.
    pub fn near(&self, class: Subject<'_>, size: f64) -> Option<&str> {
        let is_relevant = |Winner { op, family, dtype, usual, size: own, .. }: &&Winner| {
            Subject { op, family, kernel: usual, dtype: *dtype } == class && size * REACH >= *own
        };
        let distance = |winner: &Winner| (winner.size / size).ln().abs();
        let nearest =
            self.0.iter().filter(is_relevant).min_by(|a, b| distance(a).total_cmp(&distance(b)));
        nearest.map(|winner| winner.kernel.as_str())
    }

    pub fn forget(&mut self, op: &str) {
        self.0.retain(|winner| winner.op != op);
    }

    pub fn add(
        &mut self,
        Subject { op, family, kernel: usual, dtype }: Subject<'_>,
        size: f64,
        kernel: &str,
    ) {
        let [op, family, usual, kernel] = [op, family, usual, kernel].map(String::from);
        self.0.push(Winner { op, family, dtype, usual, size, kernel });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_winner_stands_for_the_sizes_around_its_own_and_for_no_other_class() {
        let class =
            Subject { op: "gemm", family: "tall", kernel: "usual", dtype: Some(Dtype::F32) };
        let mut winners = Winners::default();
        winners.add(class, 100.0, "small");
        winners.add(class, 1600.0, "large");
        let found = [10.0, 30.0, 390.0, 410.0, 1e9].map(|size| winners.near(class, size));
        assert_eq!(found, [None, Some("small"), Some("small"), Some("large"), Some("large")]);
        assert_eq!(winners.near(Subject { kernel: "other", ..class }, 100.0), None);
        assert_eq!(winners.near(Subject { dtype: Some(Dtype::F64), ..class }, 100.0), None);
    }
}
