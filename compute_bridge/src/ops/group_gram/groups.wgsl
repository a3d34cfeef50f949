// What the shaders of a GROUP BY's Gram matrices are all given. Each has its own output.
//
// The host defines Real, Result, X, Y, X_WIDTH, Y_WIDTH, X_IS_GATHERED, Y_IS_GATHERED, HAS_WEIGHTS and SUMMARY.

const SUM = 0u;
const MEAN = 1u;
const COVARIANCE = 2u;
const RIDGE = 3u;

// Then x is multiplied with itself, and only the lower triangle of the sums is computed.
const IS_SYMMETRIC = SUMMARY >= COVARIANCE;

struct Params {
    first_group: u32,
    // The sums of one slice.
    m: u32,
    n: u32,
    // The band of groups whose slices are in the partial sums.
    begin: u32,
    end: u32,
    slice_depth: u32,
    nan: u32,
}

struct Start {
    entry: u32,
    slice: u32,
}

var<immediate> params: Params;

// For each group, and for the end of the last.
@group(0) @binding(1) var<storage, read> starts: array<Start>;
// The group of each slice.
@group(0) @binding(2) var<storage, read> owners: array<u32>;
// The row and the weight of each entry.
@group(0) @binding(3) var<storage, read> members: array<u32>;
@group(0) @binding(4) var<storage, read> weights: array<Result>;
@group(0) @binding(5) var<storage, read> x: array<X>;
@group(0) @binding(6) var<storage, read> x_index: array<u32>;
@group(0) @binding(7) var<storage, read> y: array<Y>;
@group(0) @binding(8) var<storage, read> y_index: array<u32>;
// What the shader before has written: the centres, or the partial sums.
@group(0) @binding(9) var<storage, read> given: array<Real>;

fn start_in_x(entry: u32) -> u32 {
    if X_IS_GATHERED {
        return x_index[members[entry]] * X_WIDTH;
    }
    return members[entry] * X_WIDTH;
}

fn start_in_y(entry: u32) -> u32 {
    if Y_IS_GATHERED {
        return y_index[members[entry]] * Y_WIDTH;
    }
    return members[entry] * Y_WIDTH;
}

fn weight(entry: u32) -> Real {
    if HAS_WEIGHTS {
        return Real(weights[entry]);
    }
    return 1.0;
}

// One of a group's sums, over all its slices in order.
fn total(group: u32, row: u32, column: u32) -> Real {
    let first = starts[params.begin].slice;
    var sum = Real();
    for (var slice = starts[group].slice; slice < starts[group + 1].slice; slice++) {
        sum += given[((slice - first) * params.m + row) * params.n + column];
    }
    return sum;
}
