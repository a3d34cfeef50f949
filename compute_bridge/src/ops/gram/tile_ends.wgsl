// Makes gemm/tiled.wgsl multiply columns over some rows. Those of x are widened and centred as they
// are read, and so need no copy.
//
// The host defines Left, Stored and IS_SYMMETRIC. With that, both operands are x; otherwise the left one is y.

struct Params {
    first_group: u32,
    // The widths of the left operand and of x.
    m: u32,
    n: u32,
    // These rows are cut into slices, and each slice fills its own layer of the partial sums.
    first_row: u32,
    end_row: u32,
    slice_depth: u32,
}

var<immediate> params: Params;

@group(0) @binding(0) var<storage, read_write> partials: array<Real>;
@group(0) @binding(1) var<storage, read> left: array<Left>;
@group(0) @binding(2) var<storage, read> x: array<Stored>;
@group(0) @binding(3) var<storage, read> centre: array<Real>;

fn layer_at(index: u32) -> Layer {
    let first = params.first_row + index * params.slice_depth;
    return Layer(first, min(first + params.slice_depth, params.end_row), Lines(0, 1, params.m), Lines(0, 1, params.n));
}

fn rows_of_a(indices: vec4<u32>) -> vec4<u32> {
    return indices;
}

fn centre_of(columns: vec4<u32>) -> vec4<Real> {
    return vec4(centre[columns.x], centre[columns.y], centre[columns.z], centre[columns.w]);
}

fn quad_of_a(columns: vec4<u32>, k: u32, stride: u32) -> vec4<Real> {
    let at = columns + k * stride;
    let values = vec4<Real>(vec4(left[at.x], left[at.y], left[at.z], left[at.w]));
    if IS_SYMMETRIC {
        return values - centre_of(columns);
    }
    return values;
}

fn quad_of_b(columns: vec4<u32>, k: u32, stride: u32) -> vec4<Real> {
    let at = columns + k * stride;
    return vec4<Real>(vec4(x[at.x], x[at.y], x[at.z], x[at.w])) - centre_of(columns);
}

// A tile above the diagonal is stored by its mirror image.
fn is_wanted(first_row: u32, first_column: u32) -> bool {
    return !IS_SYMMETRIC || first_column <= first_row;
}

fn store(layer: u32, row: u32, column: u32, sum: Real) {
    if row < params.m && column < params.n {
        partials[(layer * params.m + row) * params.n + column] = sum;
        if IS_SYMMETRIC && column / TILE_N < row / TILE_M {
            partials[(layer * params.m + column) * params.n + row] = sum;
        }
    }
}
