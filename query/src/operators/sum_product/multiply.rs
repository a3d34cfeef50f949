//! Multiplies relations on the bridge's kernels, once for each measure.

use std::sync::Arc;

use compute_bridge::{Error, Gemm, Matrix, Op, Pattern, Reduce, Spgemm, Spmm};
use datafusion::arrow::buffer::ScalarBuffer;
use datafusion::common::{Result, internal_datafusion_err, internal_err};
use datafusion::execution::memory_pool::MemoryReservation;

use super::Variable;
use super::operand::{Layout, Matrices, Operand};
use super::order::{Planner, Step};
use super::relation::{Axis, Indices, ROWS, Relation, Weights};
use crate::operators::Task;
use crate::types::{OrFail, shared_buffer};

/// What a list takes while it is made and numbered.
const LISTING_BYTES_PER_CELL: usize = 24;

pub(super) struct Multiplier<'a> {
    pub task: &'a Task,
    /// The number of codes of each variable.
    pub domains: &'a [usize],
    /// For the lists that products give. The bridge reserves their weights.
    pub scratch: MemoryReservation,
    /// The account of the tables' cache entry, if they have one.
    pub cache: Option<&'a MemoryReservation>,
}

impl Multiplier<'_> {
    /// The product of `relations`, summed over all variables but the `outputs`.
    pub fn multiply_all(
        &self,
        mut relations: Vec<Arc<Relation>>,
        outputs: &[Variable],
    ) -> Result<Arc<Relation>> {
        let (domains, measures) =
            (self.domains, relations.first().map_or(1, |it| it.weights.len()));
        let most_cells = self.task.engine.memory.limit() / 2 / (measures * size_of::<f64>());
        while relations.iter().all(|relation| relation.len() > 0) {
            let planner = Planner { relations: &relations, outputs, domains, most_cells };
            let Some(step) = planner.cheapest() else {
                return relations
                    .pop()
                    .ok_or_else(|| internal_datafusion_err!("there is no table"));
            };
            let [a, b] = step.relations;
            let product = self.multiply([&relations[a], &relations[b]], &step)?;
            relations[a.min(b)] = Arc::new(product);
            relations.remove(a.max(b));
        }
        Ok(Arc::new(Relation::grid([Axis::UNIT; 2], vec![Weights::Uniform(0.0); measures])))
    }

    fn multiply(&self, relations: [&Relation; 2], step: &Step) -> Result<Relation> {
        let engine = &self.task.engine;
        let memory = engine.memory.open_account();
        let [a, b] = engine.in_parallel(|| self.operands(relations, &step.layouts, &memory))?;
        let axes = [a.axes[0].clone(), b.axes[1].clone()];
        let mut weights = Vec::new();
        match (&a.matrices, &b.matrices) {
            (Matrices::Dense(left), Matrices::Dense(right)) => {
                for (left, right) in left.iter().zip(right) {
                    if let (Weights::Uniform(left), Weights::Uniform(right)) = (left, right) {
                        weights.push(Weights::Uniform(left * right * a.axes[1].len as f64));
                        continue;
                    }
                    let (left, right) = (Dense::of(&a, left), Dense::of(&b, right));
                    weights.push(self.run(Gemm::new(left.matrix()?, right.matrix()?))?);
                }
            }
            (Matrices::Sparse(left), Matrices::Dense(right)) => {
                for (left, right) in left.iter().zip(right) {
                    let right = Dense::of(&b, right);
                    weights.push(self.run(Spmm::new(left, right.matrix()?, Reduce::Sum))?);
                }
            }
            (Matrices::Sparse(left), Matrices::Sparse(right)) => {
                let bytes_per_cell =
                    size_of::<u32>() * (2 + axes.iter().flat_map(Axis::variables).count());
                let admit = |cells: usize| {
                    let room = self.scratch.try_grow(cells * bytes_per_cell);
                    room.map_err(|cause| Error::TooLarge(cause.message().into()))
                };
                let cancel = self.task.kernels.cancel();
                let find = || Pattern::of(&left[ROWS], &right[ROWS], &cancel, admit).or_fail();
                let pattern = (!step.is_dense).then(|| engine.in_parallel(find)).transpose()?;
                for (left, right) in left.iter().zip(right) {
                    let product = || Ok(Spgemm::new(left, right, pattern.as_ref()));
                    weights.push(self.run(engine.in_parallel(product)?)?);
                }
                if let Some(cells) = pattern.map(Pattern::into_cells) {
                    return engine.in_parallel(|| Ok(Relation::list(&axes, &cells, weights)));
                }
            }
            (Matrices::Dense(_), Matrices::Sparse(_)) => {
                return internal_err!("no kernel multiplies a dense matrix by a sparse one");
            }
        }
        Ok(Relation::grid(axes, weights))
    }

    fn run(&self, product: compute_bridge::Result<impl Op<Output = f64>>) -> Result<Weights> {
        let values = self.task.kernels.run(&self.task.engine, &product.or_fail()?)?;
        Ok(Weights::Each(shared_buffer(values)))
    }

    /// Runs on the current rayon pool.
    fn operands(
        &self,
        relations: [&Relation; 2],
        layouts: &[Layout; 2],
        memory: &MemoryReservation,
    ) -> Result<[Arc<Operand>; 2]> {
        let inner = &layouts[0].variables[1];
        if inner.len() <= 1 {
            let own = |side: usize| self.operand(relations[side], &layouts[side], memory);
            let (a, b) = rayon::join(|| own(0), || own(1));
            return Ok([a?, b?]);
        }
        // An inner axis of several variables is numbered from both sides, so neither operand can be kept.
        memory.try_grow((relations[0].len() + relations[1].len()) * LISTING_BYTES_PER_CELL)?;
        let [a, b] = relations.map(Relation::listed);
        let (axis, positions) = Axis::number(inner, &[&a.axes[0], &b.axes[0]], self.domains)?;
        let left =
            [self.axis(&a, &layouts[0].variables[0])?, (axis.clone(), positions.slice(0, a.len()))];
        let right =
            [(axis, positions.slice(a.len(), b.len())), self.axis(&b, &layouts[1].variables[1])?];
        Ok([
            Arc::new(Operand::new(&a, left, layouts[0].is_dense, memory)?),
            Arc::new(Operand::new(&b, right, layouts[1].is_dense, memory)?),
        ])
    }

    fn operand(
        &self,
        relation: &Relation,
        layout: &Layout,
        memory: &MemoryReservation,
    ) -> Result<Arc<Operand>> {
        if layout.is_dense && relation.is_matrix_of(&layout.variables) {
            let matrices = Matrices::Dense(relation.weights.clone());
            return Ok(Arc::new(Operand { axes: relation.axes.clone(), matrices, owner: None }));
        }
        let kept = relation.operands.as_ref().zip(self.cache);
        if let Some((operands, _)) = kept
            && let Some((_, found)) = operands.lock().iter().find(|(known, _)| known == layout)
        {
            return Ok(found.clone());
        }
        // A table is a list already, and numbers a plain variable by its codes.
        let is_plain =
            relation.operands.is_some() && layout.variables.iter().all(|it| it.len() <= 1);
        let listing = memory.new_empty();
        if !is_plain {
            listing.try_grow(relation.len() * LISTING_BYTES_PER_CELL)?;
        }
        let list = relation.listed();
        let axes =
            [self.axis(&list, &layout.variables[0])?, self.axis(&list, &layout.variables[1])?];
        let Some((operands, cache)) = kept else {
            return Operand::new(&list, axes, layout.is_dense, memory).map(Arc::new);
        };
        let operand = Operand::new(&list, axes, layout.is_dense, cache)?;
        let operand = Arc::new(Operand { owner: Some(Arc::new(())), ..operand });
        operands.lock().push((layout.clone(), operand.clone()));
        Ok(operand)
    }

    fn axis(&self, list: &Relation, variables: &[Variable]) -> Result<(Axis, Indices)> {
        Axis::number(variables, &[&list.axes[0]], self.domains)
    }
}

/// One measure of a dense operand, with every value spelled out.
struct Dense<'a> {
    operand: &'a Operand,
    values: ScalarBuffer<f64>,
    is_lasting: bool,
}

impl<'a> Dense<'a> {
    fn of(operand: &'a Operand, weights: &Weights) -> Self {
        let values = weights.to_buffer(operand.axes[0].len * operand.axes[1].len);
        Self { operand, values, is_lasting: matches!(weights, Weights::Each(_)) }
    }

    fn matrix(&self) -> Result<Matrix<'_, f64>> {
        let Operand { axes, owner, .. } = self.operand;
        let matrix = Matrix::new(&self.values, axes[0].len, axes[1].len).or_fail()?;
        Ok(matrix.owned_by(owner.as_ref().filter(|_| self.is_lasting)))
    }
}
