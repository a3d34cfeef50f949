//! How one statement's kernels are run: where, until when, and who is told.

use std::ops::Range;

use compute_bridge::{
    Cancel, Data, Decision, HostBuffer, Op, Owner, Placement, Program, Shape, Value,
};
use datafusion::arrow::buffer::Buffer;
use datafusion::common::Result;

use super::engine::Engine;
use super::execution::ExecutionSlot;
use crate::types::{OrFail, shared_buffer};

#[derive(Debug, Clone, Default)]
pub(crate) struct Kernels {
    pub placement: Placement,
    pub slot: ExecutionSlot,
}

impl Kernels {
    pub fn cancel(&self) -> Cancel {
        self.slot.get().cancel.clone()
    }

    pub fn check_cancelled(&self) -> Result<()> {
        self.slot.check_cancelled()
    }

    /// The stored chunk that `values` is a view of, which lets them stay on the GPU. It is for
    /// functions, which are given bare values; an operator learns its chunks from the scan.
    pub fn owner_of<T: bytemuck::Pod>(&self, values: &[T]) -> Option<Owner> {
        Some(self.slot.get().snapshot.chunk_holding(bytemuck::cast_slice(values))?.clone())
    }

    pub fn run<O: Op>(&self, engine: &Engine, op: &O) -> Result<HostBuffer<O::Output>> {
        let (values, decision) =
            engine.bridge.run_until(op, self.placement, &self.cancel()).or_fail()?;
        self.note([decision]);
        Ok(values)
    }

    /// The shape and the bytes of each of the program's outputs.
    pub fn run_program(
        &self,
        engine: &Engine,
        program: (&Program, &[Value]),
        data: &[Data<'_>],
    ) -> Result<Vec<(Shape, Buffer)>> {
        let (outputs, decisions) =
            engine.bridge.run_program(program, data, self.placement, &self.cancel()).or_fail()?;
        self.note(decisions);
        let memory = shared_buffer(outputs.memory).into_inner();
        let slice = |(shape, span): (Shape, Range<usize>)| {
            (shape, memory.slice_with_length(span.start, span.len()))
        };
        Ok(outputs.values.into_iter().map(slice).collect())
    }

    /// Runs a training. If the GPU fails under `auto`, its states are lost, and it starts again on the CPU.
    pub fn on_either_device<R>(
        &self,
        engine: &Engine,
        train: impl Fn(Placement) -> Result<R>,
    ) -> Result<R> {
        train(self.placement).or_else(|failure| {
            let cause =
                std::error::Error::source(failure.find_root()).and_then(|it| it.downcast_ref());
            match cause.is_some_and(|cause| engine.bridge.falls_back(self.placement, cause)) {
                true => train(Placement::Cpu),
                false => Err(failure),
            }
        })
    }

    pub fn note(&self, decisions: impl IntoIterator<Item = Decision>) {
        if let Some(noted) = &mut *self.slot.get().decisions.lock() {
            noted.extend(decisions);
        }
    }
}
