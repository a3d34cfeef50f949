// Makes gemm/tiled.wgsl compute the two products that apply a panel's reflectors V to a block C.
//
// The first is Vᵀ · C, in slices along the rows. With IS_UPDATE it takes V times the weights from C.
// The block is stored by columns, so both are computed transposed: their rows are its columns.

struct Params {
    first_group: u32,
    m: u32,
    n: u32,
    k: u32,
    slice_depth: u32,
    pitch: u32,
    // The panel's first row and column, and the block's first column.
    first: u32,
    left: u32,
}

var<immediate> params: Params;

// The slices and the cells, or with IS_UPDATE the cells and the weights. Then the reflectors.
@group(0) @binding(0) var<storage, read_write> c: array<Real>;
@group(0) @binding(1) var<storage, read> a: array<Real>;
@group(0) @binding(2) var<storage, read> b: array<Real>;

fn top_of(column: u32) -> u32 {
    return column * params.pitch + params.first;
}

fn layer_at(slice: u32) -> Layer {
    if IS_UPDATE {
        return Layer(0, params.k, Lines(0, PANEL, 1), Lines(top_of(params.first), 1, params.pitch));
    }
    let begin = slice * params.slice_depth;
    let end = min(begin + params.slice_depth, params.k);
    return Layer(begin, end, Lines(top_of(params.left), params.pitch, 1), Lines(top_of(params.first), params.pitch, 1));
}

fn rows_of_a(indices: vec4<u32>) -> vec4<u32> {
    return indices;
}

fn store(slice: u32, row: u32, column: u32, sum: Real) {
    if row >= params.m || column >= params.n {
        return;
    }
    if IS_UPDATE {
        c[top_of(params.left + row) + column] -= sum;
    } else {
        c[(slice * params.m + row) * PANEL + column] = sum;
    }
}
