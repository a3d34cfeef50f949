//! What the rest of the bridge knows of an operation without naming its type.

use super::op::Op;
use super::sample::Sample;
use crate::backend::Device;
use crate::tensor::Dtype;

/// One operation's entry in the registry.
pub struct Registration {
    /// The name that decisions report.
    pub name: &'static str,
    /// The types that it computes in.
    pub dtypes: &'static [Dtype],
    kernels: fn() -> Vec<(&'static str, Device)>,
    shaders: &'static [&'static str],
    /// What calibration measures. An operation without a GPU kernel needs none.
    pub(crate) families: &'static [Family],
    /// For an operation with several GPU kernels, what each must get right before it is timed: sizes
    /// that fill no tile, rows that are empty or huge, and short sums that show any rounding.
    pub(crate) awkward: &'static [&'static dyn Sample],
    pub(crate) template: Option<Template>,
}

/// A kind of shape, whose calls share a curve in the cost model.
pub(crate) struct Family {
    /// As in [`Work::family`](super::Work::family).
    pub name: &'static str,
    /// A call whose largest operand has about this many values.
    pub sample: fn(usize) -> Box<dyn Sample>,
}

/// The contract for a shader from outside.
#[derive(Clone, Copy)]
pub(crate) struct Template {
    pub source: &'static str,
    /// The number of its read-only bindings.
    pub inputs: usize,
    /// The families of shapes that a candidate is timed on.
    pub families: &'static [&'static str],
}

pub(crate) const FLOATS: &[Dtype] = &[Dtype::F32, Dtype::F64];

impl Registration {
    pub(super) const fn of<O: Op>(dtypes: &'static [Dtype], families: &'static [Family]) -> Self {
        Self {
            name: O::NAME,
            dtypes,
            kernels: || O::KERNELS.iter().map(|kernel| (kernel.name, kernel.device())).collect(),
            shaders: O::SHADERS,
            families,
            awkward: &[],
            template: None,
        }
    }

    pub(super) const fn tuned(
        self,
        awkward: &'static [&'static dyn Sample],
        template: Option<Template>,
    ) -> Self {
        Self { awkward, template, ..self }
    }

    /// The names of its kernels for `device`.
    pub fn kernels(&self, device: Device) -> Vec<&'static str> {
        (self.kernels)()
            .into_iter()
            .filter(|(_, own)| *own == device)
            .map(|(name, _)| name)
            .collect()
    }

    pub(crate) fn shaders(&self) -> impl Iterator<Item = &'static str> {
        self.shaders.iter().copied().chain(self.template.map(|template| template.source))
    }
}
