//! The capability matrix: what each kernel, copy and launch costs on this machine.

mod cache;
mod curve;
mod repeats;
mod shelf;
mod winners;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub(crate) use self::cache::Cache;
use self::curve::Curve;
pub(crate) use self::repeats::Repeats;
pub(crate) use self::shelf::{KEPT, Shelf};
pub(crate) use self::winners::Judgement;
use self::winners::Winners;
use crate::backend::{Adapter, Device};
use crate::ops::Outline;
use crate::tensor::Dtype;

/// What a curve is about. No curve stands in for another.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Subject<'a> {
    pub op: &'a str,
    pub family: &'a str,
    pub kernel: &'a str,
    pub dtype: Option<Dtype>,
}

impl Subject<'static> {
    /// These two are over bytes.
    pub const UPLOAD: Self = Self::overhead("upload");
    pub const DOWNLOAD: Self = Self::overhead("download");
    /// These have one point, at size 1.
    pub const LAUNCH: Self = Self::overhead("launch");
    pub const COMPILE: Self = Self::overhead("compile");
    pub const OPEN: Self = Self::overhead("open");

    pub fn of(outline: &Outline, kernel: &'static str) -> Self {
        Self { op: outline.op, family: outline.work.family, kernel, dtype: Some(outline.dtype) }
    }

    const fn overhead(op: &'static str) -> Self {
        Self { op, family: "", kernel: "", dtype: None }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Row {
    op: String,
    family: String,
    kernel: String,
    dtype: Option<Dtype>,
    curve: Curve,
}

impl Row {
    fn subject(&self) -> Subject<'_> {
        Subject { op: &self.op, family: &self.family, kernel: &self.kernel, dtype: self.dtype }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Capabilities {
    cpu: Vec<Row>,
    gpu: Vec<Row>,
    pub winners: Winners,
    /// Of the kept shader of each operation.
    pub judgements: BTreeMap<String, Judgement>,
    /// What the GPU's rows were measured on.
    pub adapter: Option<Adapter>,
    /// If there were several adapters to choose from: all of them, the fastest first.
    pub ranking: Vec<Adapter>,
}

/// One row of `system.capabilities`: a measured point.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Capability {
    /// An operation, or else `upload`, `download`, `launch`, `compile` or `open`.
    pub op: String,
    /// The kind of shape or of skew.
    pub family: String,
    /// The precision of an operation.
    pub dtype: Option<Dtype>,
    /// Where it ran.
    pub device: Device,
    /// What ran.
    pub kernel: String,
    /// The bytes of a copy. For a kernel, the bytes that it touches or a fifth of its arithmetic,
    /// whichever is more.
    pub size: f64,
    /// How long it took.
    pub seconds: f64,
}

impl Capabilities {
    pub fn curve(&self, device: Device, subject: Subject<'_>) -> Option<&Curve> {
        let rows = if device == Device::Cpu { &self.cpu } else { &self.gpu };
        rows.iter().find(|row| row.subject() == subject).map(|row| &row.curve)
    }

    pub fn seconds(&self, device: Device, subject: Subject<'_>, size: f64) -> Option<f64> {
        self.curve(device, subject)?.seconds(size)
    }

    pub fn has_gpu_family(&self, op: &str, family: &str, dtype: Dtype) -> bool {
        self.gpu.iter().any(|row| (&*row.op, &*row.family, row.dtype) == (op, family, Some(dtype)))
    }

    pub fn curve_mut(&mut self, device: Device, subject: Subject<'_>) -> &mut Curve {
        let rows = if device == Device::Cpu { &mut self.cpu } else { &mut self.gpu };
        let position = rows.iter().position(|row| row.subject() == subject).unwrap_or(rows.len());
        if position == rows.len() {
            let Subject { op, family, kernel, dtype } = subject;
            rows.push(Row {
                op: op.into(),
                family: family.into(),
                kernel: kernel.into(),
                dtype,
                curve: Curve::default(),
            });
        }
        &mut rows[position].curve
    }

    /// Forgets the GPU's rows, which are of another card or another driver.
    pub fn start_over_with(&mut self, adapter: &Adapter) {
        (self.gpu, self.winners, self.judgements) = Default::default();
        self.adapter = Some(adapter.clone());
    }

    /// Forgets all curves but that of opening the device, which cannot be measured twice.
    pub fn forget_measurements(&mut self) {
        self.cpu.clear();
        self.judgements.clear();
        self.gpu.retain(|row| row.subject() == Subject::OPEN);
    }

    pub fn list(&self) -> Vec<Capability> {
        let rows = self
            .cpu
            .iter()
            .map(|row| (Device::Cpu, row))
            .chain(self.gpu.iter().map(|row| (Device::Gpu, row)));
        let points = rows.flat_map(|(device, row)| {
            row.curve.points().iter().map(move |&(size, seconds)| {
                let Row { op, family, kernel, dtype, .. } = row.clone();
                Capability { op, family, dtype, device, kernel, size, seconds }
            })
        });
        points.collect()
    }
}
