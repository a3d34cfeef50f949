//! The steps of an epoch on the CPU.

use std::borrow::Cow;

use rayon::prelude::*;

use super::NO_LABEL;
use super::epoch::{BETAS, Backend, Constants, Dropout, Factor, Step};
use super::random::scrambled;
use crate::backend::Throttle;
use crate::ops::gemm::Gemm;
use crate::ops::op::Op;
use crate::ops::spmm::{Reduce, Spmm};
use crate::tensor::{Csr, Element, Matrix, Result};

const VALUES_PER_TASK: usize = 1 << 14;

pub(super) struct Host<'a> {
    pub throttle: &'a Throttle<'a>,
    pub labels: &'a [u32],
}

impl<'a, T: Element> Backend<'a, T> for Host<'_> {
    type Buffer = Cow<'a, [T]>;

    fn load(&mut self, values: Matrix<'a, T>) -> Result<Self::Buffer> {
        Ok(values.values.into())
    }

    fn copy(&mut self, values: &[T]) -> Result<Self::Buffer> {
        Ok(values.to_vec().into())
    }

    fn room(&mut self, len: usize) -> Result<Self::Buffer> {
        Ok(vec![T::zero(); len].into())
    }

    fn multiply(
        &mut self,
        a: Factor<'_, Self::Buffer>,
        b: Factor<'_, Self::Buffer>,
        out: &mut Self::Buffer,
    ) -> Result<()> {
        let [a, b] = [a, b].map(|Factor { values, shape, is_transposed }| {
            Matrix::new(values, shape.0, shape.1)
                .map(|stored| if is_transposed { stored.transposed() } else { stored })
        });
        Gemm::new(a?, b?).map(|product| product.run_on_cpu(self.throttle, out.to_mut()))
    }

    fn aggregate(
        &mut self,
        graph: &Csr<T>,
        x: &Self::Buffer,
        width: usize,
        out: &mut Self::Buffer,
    ) -> Result<()> {
        Spmm::new(graph, Matrix::new(x, graph.rows(), width)?, Reduce::Sum)
            .map(|product| product.run_on_cpu(self.throttle, out.to_mut()))
    }

    fn apply(
        &mut self,
        step: Step<'_, Self::Buffer>,
        target: &mut Self::Buffer,
        (_, width): (usize, usize),
        other: &Self::Buffer,
        constants: &Constants<T>,
    ) -> Result<()> {
        let target = &mut target.to_mut()[..];
        let other = &other[..];
        let Constants { boost, weight_decay, rate, epsilon, .. } = *constants;
        let kept = |Dropout { seed, threshold }, at: usize, value: T| {
            if scrambled(seed, at as u32) < threshold { T::zero() } else { value * boost }
        };
        match step {
            Step::Copy(dropout) => {
                change_each(target, width, |at, _, _| kept(dropout, at, other[at]))
            }
            Step::Activate(dropout) => change_each(target, width, |at, column, value| {
                let sum = value + other[column];
                kept(dropout, at, if sum < T::zero() { T::zero() } else { sum })
            }),
            Step::Deactivate => change_each(target, width, |at, _, value| {
                if other[at] > T::zero() { value * boost } else { T::zero() }
            }),
            Step::CrossEntropy { losses } => {
                let rows = target
                    .par_chunks_mut(width)
                    .zip(losses.to_mut().par_iter_mut().zip(self.labels));
                rows.with_min_len(VALUES_PER_TASK / width + 1).for_each(|(row, (loss, &label))| {
                    *loss = cross_entropy(row, other, label, constants.one_over_labels)
                });
            }
            Step::Descend { moments, decays } => {
                let decay = if decays { weight_decay } else { T::zero() };
                let mut moments = moments.map(|moments| moments.to_mut());
                let blend = |which: usize, old: T, new: T| {
                    T::rounded(BETAS[which]) * old + T::rounded(1.0 - BETAS[which]) * new
                };
                for (at, value) in target.iter_mut().enumerate() {
                    let mut direction = other[at] + decay * *value;
                    if let Some(moments) = &mut moments {
                        let own = [
                            blend(0, moments[2 * at], direction),
                            blend(1, moments[2 * at + 1], direction * direction),
                        ];
                        moments[2 * at..][..2].copy_from_slice(&own);
                        direction = own[0] / (own[1].sqrt() + epsilon);
                    }
                    *value = *value - rate * direction;
                }
            }
        }
        Ok(())
    }

    fn read(&mut self, buffer: &Self::Buffer, out: &mut [T]) -> Result<()> {
        out.copy_from_slice(buffer);
        self.throttle.cancel.check()
    }
}

/// `change` is given each value's position, its column, and itself.
fn change_each<T: Element>(
    values: &mut [T],
    width: usize,
    change: impl Fn(usize, usize, T) -> T + Sync,
) {
    values.par_chunks_mut(width).with_min_len(VALUES_PER_TASK / width + 1).enumerate().for_each(
        |(row, values)| {
            pulp::Arch::new().dispatch(
                #[inline(always)]
                || {
                    values.iter_mut().enumerate().for_each(|(column, value)| {
                        *value = change(row * width + column, column, *value)
                    })
                },
            );
        },
    );
}

/// Turns a row of scores into its gradient, and gives its loss. Both are multiplied by `weight`.
fn cross_entropy<T: Element>(row: &mut [T], bias: &[T], label: u32, weight: T) -> T {
    if label == NO_LABEL {
        row.fill(T::zero());
        return T::zero();
    }
    row.iter_mut().zip(bias).for_each(|(score, &bias)| *score = *score + bias);
    let (largest, own) = (row.iter().copied().fold(row[0], T::max), row[label as usize]);
    row.iter_mut().for_each(|score| *score = (*score - largest).exp());
    let total = row.iter().fold(T::zero(), |total, &power| total + power);
    row.iter_mut().for_each(|power| *power = *power / total * weight);
    row[label as usize] = row[label as usize] - weight;
    (total.ln() + (largest - own)) * weight
}
