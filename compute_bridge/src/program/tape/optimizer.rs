//! One step of training as a program: the loss, its gradient, and the next value of every state.

use std::sync::Arc;

use super::{Constant, Recorded, Role, Tape, Var};
use crate::program::Shape;
use crate::tensor::{Function, Result, Symbol};

const ADAM_BETAS: [f64; 2] = [0.9, 0.999];
const ADAM_EPSILON: f64 = 1e-8;

/// How a gradient changes the parameters. Both methods are PyTorch's.
#[derive(Debug, Clone, Copy)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Optimizer {
    pub method: Method,
    pub learning_rate: f64,
}

/// Which way a step goes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Method {
    /// Gradient descent.
    Sgd {
        /// The share of the last step that is added to the next.
        momentum: f64,
    },
    /// With β₁ = 0.9, β₂ = 0.999 and ε = 10⁻⁸.
    Adam,
}

/// What is trained.
pub struct Parameter {
    /// Its first value, in one part.
    pub start: Arc<Constant>,
    /// This multiple of it is added to its gradient.
    pub weight_decay: f64,
}

/// The part of a step that a node belongs to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pass {
    Forward,
    Backward,
    Update,
}

pub(crate) struct StepProgram {
    /// Its outputs are the next values of its states, in their order.
    pub recorded: Recorded,
    /// For each node, whether the loss needs it, and whether the gradients do.
    pub passes: [(Pass, Vec<bool>); 2],
}

impl StepProgram {
    /// The losses that are kept, so that the host need not wait for each.
    pub const HISTORY: usize = 16;
}

impl Tape {
    /// `loss` and its derivative by each parameter. Runs on the current rayon pool.
    pub(crate) fn with_gradients(&self, loss: Var<'_>) -> Result<Vec<Var<'_>>> {
        let loss = self.simplified(loss)?;
        Ok([vec![loss], self.gradients(loss)?].concat())
    }

    /// Runs on the current rayon pool.
    pub(crate) fn step(
        &self,
        loss: Var<'_>,
        optimizer: Optimizer,
        parameters: &[Parameter],
    ) -> Result<StepProgram> {
        let derived = self.with_gradients(loss)?;
        let mut next = Vec::new();
        for (number, (&gradient, parameter)) in derived[1..].iter().zip(parameters).enumerate() {
            let values = self.parameter(number);
            let gradient = match parameter.weight_decay {
                0.0 => gradient,
                decay => gradient + values * values.number(decay),
            };
            let direction = self.direction(optimizer.method, number, gradient, &mut next);
            next.push((
                Role::Parameter(number),
                values - direction * values.number(optimizer.learning_rate),
            ));
        }
        let (loss, kept) = (derived[0], StepProgram::HISTORY);
        let history =
            self.state(Role::History, Shape { width: kept, is_scalar: false, ..loss.shape() });
        next.push((Role::History, history.slice(1..kept).concat(loss.widen(Some(1)))));
        let states = self.record.lock().states.clone();
        let next_of = |&(role, _): &(Role, _)| match next.iter().find(|(own, _)| *own == role) {
            Some(&(_, value)) => value,
            None => self.steps() + self.steps().one(),
        };
        let recorded = self.finish(&Vec::from_iter(states.iter().map(next_of)))?;
        let needs = |roots: &[Var<'_>]| {
            recorded.program.needed_for(&Vec::from_iter(roots.iter().map(|it| it.value)))
        };
        let passes =
            [(Pass::Forward, needs(&derived[..1])), (Pass::Backward, needs(&derived[1..]))];
        Ok(StepProgram { recorded, passes })
    }

    /// What the learning rate multiplies. The method's own states are added to `next`.
    fn direction<'t>(
        &'t self,
        method: Method,
        parameter: usize,
        gradient: Var<'t>,
        next: &mut Vec<(Role, Var<'t>)>,
    ) -> Var<'t> {
        let mut decayed = |role: Role, kept: f64, added: Var<'t>| {
            let value = self.state(role, added.shape()) * added.number(kept) + added;
            next.push((role, value));
            value
        };
        match method {
            Method::Sgd { momentum: 0.0 } => gradient,
            Method::Sgd { momentum } => decayed(Role::Moment(parameter, 0), momentum, gradient),
            Method::Adam => {
                let [mean, square] =
                    [(0, gradient), (1, gradient * gradient)].map(|(which, power)| {
                        let (beta, share) =
                            (ADAM_BETAS[which], gradient.number(1.0 - ADAM_BETAS[which]));
                        decayed(Role::Moment(parameter, which), beta, power * share)
                            / decayed(Role::Correction(which, gradient.float()), beta, share)
                    });
                mean / (square.map(Function::Sqrt) + gradient.number(ADAM_EPSILON))
            }
        }
    }
}
