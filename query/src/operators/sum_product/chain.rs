//! Dense products that wait to be run as one program, so that what lies between them stays on the device.

use std::sync::Arc;

use compute_bridge::{Data, Matrix, Node, Program, Value};
use datafusion::arrow::buffer::ScalarBuffer;
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;

use super::operand::Operand;
use super::relation::Weights;
use crate::operators::Task;
use crate::types::OrFail;

/// One measure of a dense operand, with every value spelled out.
pub(super) struct Dense {
    operand: Arc<Operand>,
    values: ScalarBuffer<f64>,
    is_lasting: bool,
    _memory: Arc<MemoryReservation>,
}

impl Dense {
    pub fn of(operand: &Arc<Operand>, weights: &Weights, memory: &Arc<MemoryReservation>) -> Self {
        let values = weights.to_buffer(operand.axes[0].len * operand.axes[1].len);
        Self {
            operand: operand.clone(),
            values,
            is_lasting: matches!(weights, Weights::Each(_)),
            _memory: memory.clone(),
        }
    }

    pub fn matrix(&self) -> Result<Matrix<'_, f64>> {
        let Operand { axes, owner, .. } = &*self.operand;
        let matrix = Matrix::new(&self.values, axes[0].len, axes[1].len).or_fail()?;
        Ok(matrix.owned_by(owner.as_ref().filter(|_| self.is_lasting)))
    }
}

pub(super) enum Chain {
    Matrix(Dense),
    Product(Box<[Self; 2]>),
}

impl Chain {
    pub fn run(&self, task: &Task) -> Result<Weights> {
        let (mut program, mut data) = (Program::default(), Vec::new());
        let product = self.add_to(&mut program, &mut data)?;
        Ok(Weights::Each(
            task.kernels
                .run_program(&task.engine, (&program, &[product]), &data)?
                .remove(0)
                .1
                .into(),
        ))
    }

    fn add_to<'a>(&'a self, program: &mut Program, data: &mut Vec<Data<'a>>) -> Result<Value> {
        let node = match self {
            Self::Matrix(dense) => {
                data.push(dense.matrix()?.into());
                Node::Vectors(data.len() - 1)
            }
            Self::Product(pair) => Node::Product(
                [pair[0].add_to(program, data)?, pair[1].add_to(program, data)?],
                false,
            ),
        };
        Ok(program.push(node))
    }
}
