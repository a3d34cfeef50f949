//! Functions that make a vector or matrix from integers.

use compute_bridge::FloatType;
use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::common::{Result, exec_err};

use super::manual::Entry;
use super::simple::{Accepts, Call, Definition};
use crate::types::build_column;
use crate::types::tensor::{Shape, TensorType};

pub(super) const MANUAL: &[Entry] = &[
    Entry {
        call: "zeros(n)",
        about: "n DOUBLE zeros. A literal n is part of the type, as it is for `eye`, `one_hot` and `random_vector`.",
        example: "SELECT zeros(3) AS v",
    },
    Entry { call: "eye(n)", about: "The DOUBLE identity matrix.", example: "SELECT eye(2) AS m" },
    Entry {
        call: "one_hot(position, n)",
        about: "n DOUBLEs, of which the one at `position` is 1 and the rest are 0.",
        example: "SELECT one_hot(2, 3) AS v",
    },
    Entry {
        call: "random_vector(n, seed)",
        about: "`FLOAT[n]`, uniform in [-1, 1), and a pure function of its arguments.",
        example: "SELECT random_vector(2, 7) AS v",
    },
];

pub(super) const FUNCTIONS: &[Definition] = &[
    Definition {
        name: "zeros",
        parameters: &[("n", Accepts::Size)],
        returns: |call| {
            TensorType { dtype: FloatType::F64, shape: Shape::Vector(call.size) }
                .checked_data_type()
        },
        compute: zeros,
    },
    Definition {
        name: "eye",
        parameters: &[("n", Accepts::Size)],
        returns: |call| {
            TensorType { dtype: FloatType::F64, shape: Shape::Matrix(call.size, call.size) }
                .checked_data_type()
        },
        compute: eye,
    },
    Definition {
        name: "one_hot",
        parameters: &[("position", Accepts::Integer), ("n", Accepts::Size)],
        returns: |call| {
            TensorType { dtype: FloatType::F64, shape: Shape::Vector(call.size) }
                .checked_data_type()
        },
        compute: one_hot,
    },
    Definition {
        name: "random_vector",
        parameters: &[("n", Accepts::Size), ("seed", Accepts::Integer)],
        returns: |call| {
            TensorType { dtype: FloatType::F32, shape: Shape::Vector(call.size) }
                .checked_data_type()
        },
        compute: random_vector,
    },
];

fn zeros(call: &Call<'_>) -> Result<ArrayRef> {
    let shapes = call.sizes(0)?.into_iter().map(|n| Ok(n.map(Shape::Vector)));
    build_column::<f64>(call.result_type()?, shapes, |_, _| Ok(()))
}

fn eye(call: &Call<'_>) -> Result<ArrayRef> {
    let shapes = call.sizes(0)?.into_iter().map(|n| Ok(n.map(|n| Shape::Matrix(n, n))));
    build_column::<f64>(call.result_type()?, shapes, |_, out| {
        let n = out.len().isqrt();
        out.iter_mut().step_by(n + 1).for_each(|diagonal| *diagonal = 1.0);
        Ok(())
    })
}

/// Vectors of `sizes`, or NULL where `other` is.
fn vector_shapes(
    sizes: Vec<Option<usize>>,
    other: &dyn Array,
) -> impl Iterator<Item = Result<Option<Shape>>> {
    sizes
        .into_iter()
        .enumerate()
        .map(|(row, n)| Ok(n.filter(|_| other.is_valid(row)).map(Shape::Vector)))
}

fn one_hot(call: &Call<'_>) -> Result<ArrayRef> {
    let positions = call.integers(0)?;
    build_column::<f64>(
        call.result_type()?,
        vector_shapes(call.sizes(1)?, &positions),
        |row, out| {
            let position = positions.value(row);
            if !(1..=out.len() as i64).contains(&position) {
                return exec_err!("one_hot: position {position} is not from 1 to {}", out.len());
            }
            out[position as usize - 1] = 1.0;
            Ok(())
        },
    )
}

/// Stored data may depend on these exact values: they must never change.
fn random_vector(call: &Call<'_>) -> Result<ArrayRef> {
    let seeds = call.integers(1)?;
    build_column::<f32>(call.result_type()?, vector_shapes(call.sizes(0)?, &seeds), |row, out| {
        // Scrambling the seed keeps the streams of neighbouring seeds apart.
        let stream = split_mix(seeds.value(row) as u64, 0);
        for (index, value) in (0..).zip(out) {
            *value = (split_mix(stream, index) >> 40) as f32 / (1 << 23) as f32 - 1.0;
        }
        Ok(())
    })
}

/// The `index`th output of Steele, Lea and Flood's SplitMix64 generator.
fn split_mix(seed: u64, index: u64) -> u64 {
    let state = seed.wrapping_add((index + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let mixed = (state ^ (state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    mixed ^ (mixed >> 31)
}
