// Makes gemm/tiled.wgsl take a panel's product from a block of the same matrix.
//
// The matrix is stored by columns, so the product is computed transposed: its rows are the block's
// columns. With IS_CHOLESKY the upper factor is the lower one mirrored, and is never stored.

struct Params {
    first_group: u32,
    // The block's columns and rows, and the first of each.
    m: u32,
    n: u32,
    left: u32,
    top: u32,
    pitch: u32,
    panel_begin: u32,
    panel_end: u32,
}

var<immediate> params: Params;

@group(0) @binding(0) var<storage, read_write> cells: array<Real>;

fn layer_at(index: u32) -> Layer {
    let lower = Lines(params.top, 1, params.pitch);
    if IS_CHOLESKY {
        return Layer(params.panel_begin, params.panel_end, lower, lower);
    }
    return Layer(params.panel_begin, params.panel_end, Lines(params.left * params.pitch, params.pitch, 1), lower);
}

fn rows_of_a(indices: vec4<u32>) -> vec4<u32> {
    return indices;
}

fn quad_of_a(line_starts: vec4<u32>, k: u32, stride: u32) -> vec4<Real> {
    let at = line_starts + k * stride;
    return vec4(cells[at.x], cells[at.y], cells[at.z], cells[at.w]);
}

fn quad_of_b(line_starts: vec4<u32>, k: u32, stride: u32) -> vec4<Real> {
    return quad_of_a(line_starts, k, stride);
}

fn is_wanted(first_row: u32, first_column: u32) -> bool {
    return !IS_CHOLESKY || first_column + TILE_N > first_row;
}

fn store(layer: u32, row: u32, column: u32, sum: Real) {
    if row < params.m && column < params.n {
        cells[(params.left + row) * params.pitch + params.top + column] -= sum;
    }
}
