// The steps of training that are no products: see `Step` in epoch.rs. The host defines Real, THREADS and STEP.

const COPY = 0u;
const ACTIVATE = 1u;
const CROSS_ENTROPY = 2u;
const DEACTIVATE = 3u;
const SGD = 4u;
const ADAM = 5u;

const NO_LABEL = 0xffffffffu;

struct Params {
    first_group: u32,
    // Of rows for the cross-entropy, and otherwise of values.
    count: u32,
    width: u32,
    seed: u32,
    threshold: u32,
    decays: u32,
}

struct Constants {
    boost: Real,
    one_over_labels: Real,
    weight_decay: Real,
    rate: Real,
    epsilon: Real,
}

var<immediate> params: Params;

@group(0) @binding(0) var<storage, read_write> values: array<Real>;
// The losses, or two moments for each value.
@group(0) @binding(1) var<storage, read_write> beside: array<Real>;
@group(0) @binding(2) var<storage, read> other: array<Real>;
@group(0) @binding(3) var<storage, read> labels: array<u32>;
@group(0) @binding(4) var<storage, read> constants: Constants;

// Mirrors random.rs.
fn scrambled(seed: u32, position: u32) -> u32 {
    var mixed = (position * 0x9e3779b9u) ^ seed;
    mixed = (mixed ^ (mixed >> 16)) * 0x7feb352du;
    mixed = (mixed ^ (mixed >> 15)) * 0x846ca68bu;
    return mixed ^ (mixed >> 16);
}

fn kept(at: u32, value: Real) -> Real {
    return select(value * constants.boost, Real(0), scrambled(params.seed, at) < params.threshold);
}

// e to the power x, for x up to 0. Vulkan has no exp or log for f64.
fn power_of_e(x: Real) -> Real {
    if REAL_BYTES == 4 {
        return Real(exp(f32(x)));
    }
    if x < -700 {
        return 0;
    }
    // x = rest − halvings · ln 2, where ln 2 is in two parts, the first of which multiplies exactly.
    let halvings = u32(f32(x) * -1.442695 + 0.5);
    let rest = (x + Real(halvings) * 0.693145751953125) + Real(halvings) * 1.4286068203094172321e-6;
    var power = Real(1);
    for (var term = 14; term > 0; term--) {
        power = 1 + power * rest / Real(term);
    }
    var half = Real(0.5);
    for (var bits = halvings; bits > 0; bits >>= 1) {
        power *= select(Real(1), half, (bits & 1) == 1);
        half *= half;
    }
    return power;
}

// For x from 1. Each of Newton's steps doubles the digits of the f32 guess.
fn logarithm(x: Real) -> Real {
    var y = Real(log(f32(x)));
    for (var digits = 4u; digits < 4 * REAL_BYTES - 16; digits *= 2) {
        y = max(y, 0);
        y += x * power_of_e(-y) - 1;
    }
    return y;
}

fn cross_entropy(row: u32) {
    let first = row * params.width;
    let label = labels[row];
    if label == NO_LABEL {
        for (var column = 0u; column < params.width; column++) {
            values[first + column] = 0;
        }
        beside[row] = 0;
        return;
    }
    let own = values[first + label] + other[label];
    var largest = own;
    for (var column = 0u; column < params.width; column++) {
        largest = max(largest, values[first + column] + other[column]);
    }
    var total = Real(0);
    for (var column = 0u; column < params.width; column++) {
        values[first + column] = power_of_e(values[first + column] + other[column] - largest);
        total += values[first + column];
    }
    for (var column = 0u; column < params.width; column++) {
        values[first + column] = (values[first + column] / total - select(Real(0), Real(1), column == label)) * constants.one_over_labels;
    }
    beside[row] = (logarithm(total) + (largest - own)) * constants.one_over_labels;
}

fn descend(at: u32) {
    var direction = other[at] + select(Real(0), constants.weight_decay, params.decays == 1) * values[at];
    if STEP == ADAM {
        let first = 0.9 * beside[2 * at] + 0.1 * direction;
        let second = 0.999 * beside[2 * at + 1] + 0.001 * direction * direction;
        beside[2 * at] = first;
        beside[2 * at + 1] = second;
        direction = first / (sqrt(second) + constants.epsilon);
    }
    values[at] -= constants.rate * direction;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let at = (params.first_group + workgroup.x) * THREADS + thread;
    if at >= params.count {
        return;
    }
    switch STEP {
        case COPY {
            values[at] = kept(at, other[at]);
        }
        case ACTIVATE {
            let sum = values[at] + other[at % params.width];
            values[at] = kept(at, select(sum, Real(0), sum < 0));
        }
        case CROSS_ENTROPY {
            cross_entropy(at);
        }
        case DEACTIVATE {
            values[at] = select(Real(0), values[at] * constants.boost, other[at] > 0);
        }
        default {
            descend(at);
        }
    }
}
