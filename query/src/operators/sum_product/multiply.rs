//! Multiplies relations on the bridge's kernels, once for each measure.

use std::collections::BTreeMap;
use std::sync::Arc;

use compute_bridge::{Error, Op, Pattern, Reduce, Spgemm, Spmm};
use datafusion::common::{Result, internal_datafusion_err, internal_err};
use datafusion::execution::memory_pool::MemoryReservation;

use super::Variable;
use super::chain::{Chain, Dense};
use super::operand::{Layout, Matrices, Operand};
use super::order::{Planner, Step};
use super::relation::{Axis, Indices, ROWS, Relation, Weights};
use crate::operators::Task;
use crate::types::{OrFail, shared_buffer};

/// What a list takes while it is made and numbered.
const LISTING_BYTES_PER_CELL: usize = 24;

/// The measures of a relation that are yet to be computed. Their weights are empty meanwhile.
type Waiting = BTreeMap<usize, Chain>;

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
        let mut waiting = Vec::from_iter(relations.iter().map(|_| Waiting::new()));
        while relations.iter().all(|relation| relation.len() > 0) {
            let planner = Planner { relations: &relations, outputs, domains, most_cells };
            let Some(step) = planner.cheapest() else {
                let last = relations
                    .first()
                    .ok_or_else(|| internal_datafusion_err!("there is no table"))?;
                return self.computed(last, &mut waiting[0]);
            };
            let ([a, b], layouts) = (step.relations, &step.layouts);
            let is_gemm =
                layouts.iter().all(|it| it.is_dense) && layouts[0].variables[1].len() <= 1;
            for (at, layout) in step.relations.into_iter().zip(layouts) {
                if !(is_gemm && relations[at].is_matrix_of(&layout.variables)) {
                    relations[at] = self.computed(&relations[at], &mut waiting[at])?;
                }
            }
            let chains = [a, b].map(|at| std::mem::take(&mut waiting[at]));
            let (product, chains) = self.multiply([&relations[a], &relations[b]], chains, &step)?;
            (relations[a.min(b)], waiting[a.min(b)]) = (Arc::new(product), chains);
            relations.remove(a.max(b));
            waiting.remove(a.max(b));
        }
        Ok(Arc::new(Relation::grid([Axis::UNIT; 2], vec![Weights::Uniform(0.0); measures])))
    }

    /// `relation` with the weights that were `waiting`.
    fn computed(&self, relation: &Arc<Relation>, waiting: &mut Waiting) -> Result<Arc<Relation>> {
        if waiting.is_empty() {
            return Ok(relation.clone());
        }
        let mut weights = relation.weights.clone();
        for (measure, chain) in std::mem::take(waiting) {
            weights[measure] = chain.run(self.task)?;
        }
        Ok(Arc::new(Relation::grid(relation.axes.clone(), weights)))
    }

    fn multiply(
        &self,
        relations: [&Relation; 2],
        mut chains: [Waiting; 2],
        step: &Step,
    ) -> Result<(Relation, Waiting)> {
        let (engine, mut waiting) = (&self.task.engine, Waiting::new());
        let memory = Arc::new(engine.memory.open_account());
        let [a, b] = engine.in_parallel(|| self.operands(relations, &step.layouts, &memory))?;
        let axes = [a.axes[0].clone(), b.axes[1].clone()];
        let mut weights = Vec::new();
        match (&a.matrices, &b.matrices) {
            (Matrices::Dense(left), Matrices::Dense(right)) => {
                for (measure, (left, right)) in left.iter().zip(right).enumerate() {
                    match (left, right, chains.each_mut().map(|it| it.remove(&measure))) {
                        (Weights::Uniform(left), Weights::Uniform(right), [None, None]) => {
                            weights.push(Weights::Uniform(left * right * a.axes[1].len as f64));
                        }
                        (_, _, [first, second]) => {
                            let own = |operand, weights| {
                                Chain::Matrix(Dense::of(operand, weights, &memory))
                            };
                            let pair = [
                                first.unwrap_or_else(|| own(&a, left)),
                                second.unwrap_or_else(|| own(&b, right)),
                            ];
                            waiting.insert(measure, Chain::Product(Box::new(pair)));
                            weights.push(Weights::Each(Vec::new().into()));
                        }
                    }
                }
            }
            (Matrices::Sparse(left), Matrices::Dense(right)) => {
                for (left, right) in left.iter().zip(right) {
                    let right = Dense::of(&b, right, &memory);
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
                    return engine
                        .in_parallel(|| Ok((Relation::list(&axes, &cells, weights), waiting)));
                }
            }
            (Matrices::Dense(_), Matrices::Sparse(_)) => {
                return internal_err!("no kernel multiplies a dense matrix by a sparse one");
            }
        }
        Ok((Relation::grid(axes, weights), waiting))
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
