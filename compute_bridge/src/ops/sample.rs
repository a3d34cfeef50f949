//! Calls on made-up operands, by which kernels are measured and compared.

use std::sync::Arc;

use rayon::ThreadPool;
use rayon::prelude::*;

use super::stage::Stage;
use crate::backend::{Cpu, HostBuffer, HostPool};
use crate::tensor::{Dtype, Element, Error, Owner, Result};

/// The shape of a call.
pub(crate) trait Sample: Sync {
    /// Makes the operands, and lends the call on them to `user`.
    fn lend(&self, data: &SampleData<'_>, user: &mut SampleUser<'_>) -> Result<()>;

    /// The most terms in one element of the result, if its elements are rounded sums.
    fn terms(&self) -> Option<usize> {
        None
    }

    /// The columns of the result, if it is a matrix.
    fn columns(&self) -> usize {
        1
    }
}

pub(crate) type SampleUser<'a> = dyn FnMut(&dyn Stage) -> Result<()> + 'a;

impl dyn Sample + '_ {
    /// What `work` makes of the call.
    pub fn with<R>(
        &self,
        data: &SampleData<'_>,
        work: impl FnOnce(&dyn Stage) -> Result<R>,
    ) -> Result<R> {
        let (mut work, mut outcome) = (Some(work), None);
        self.lend(data, &mut |stage| {
            outcome = work.take().map(|work| work(stage));
            Ok(())
        })?;
        outcome.unwrap_or_else(|| Err(Error::Invalid("a sample made no call".into())))
    }
}

/// Where the operands of a sample come from.
pub(crate) struct SampleData<'a> {
    pub dtype: Dtype,
    /// Gives the value at a position.
    pub value: fn(usize) -> f64,
    /// Lets operands stay on the device for as long as this lives.
    pub owner: Owner,
    pub pool: Arc<ThreadPool>,
    memory: &'a HostPool,
}

impl<'a> SampleData<'a> {
    pub fn new(cpu: &'a Cpu, dtype: Dtype) -> Result<Self> {
        let pool = cpu.copying_pool()?;
        Ok(Self { dtype, value: signed_value, owner: Arc::new(()), pool, memory: &cpu.memory })
    }

    pub fn values<T: Element>(&self, len: usize) -> Result<HostBuffer<T>> {
        let (mut values, value) = (self.memory.take(len)?, self.value);
        let fill = |(at, slot): (usize, &mut T)| *slot = T::rounded(value(len + at));
        self.pool.install(|| values.par_iter_mut().enumerate().for_each(fill));
        Ok(values)
    }

    /// The sources and the targets of a few edges into each of `nodes`.
    pub fn edges(&self, nodes: usize) -> (Vec<u32>, Vec<u32>) {
        const DEGREE: usize = 8;
        let ends = |edge| (scattered(edge) % nodes as u32, (edge / DEGREE) as u32);
        self.pool.install(|| (0..nodes * DEGREE).into_par_iter().map(ends).unzip())
    }
}

/// A value around 0 that uses every bit of an f64, so that any narrowing shows.
pub(crate) fn signed_value(position: usize) -> f64 {
    f64::from(scattered(position)) / f64::from(u32::MAX) - 0.5
}

pub(crate) fn scattered(position: usize) -> u32 {
    let mixed = (position as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32) as u32
}
