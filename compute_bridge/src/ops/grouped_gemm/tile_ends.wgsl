// Makes gemm/tiled.wgsl multiply bands of rows, each at most a tile high, by a matrix of their own.

struct Params {
    first_group: u32,
    // The height of a tile.
    m: u32,
    n: u32,
    k: u32,
    // In a matrix, the distances to the next column of the result and to the next k.
    line_stride: u32,
    k_stride: u32,
}

struct Band {
    first_row: u32,
    last_row: u32,
    matrix: u32,
}

var<immediate> params: Params;

@group(0) @binding(0) var<storage, read_write> c: array<Real>;
@group(0) @binding(1) var<storage, read> a: array<Real>;
@group(0) @binding(2) var<storage, read> b: array<Real>;
@group(0) @binding(3) var<storage, read> bands: array<Band>;

var<private> band: Band;

fn layer_at(index: u32) -> Layer {
    band = bands[index];
    let own = Lines(band.matrix * params.k * params.n, params.line_stride, params.k_stride);
    return Layer(0, params.k, Lines(0, params.k, 1), own);
}

fn rows_of_a(indices: vec4<u32>) -> vec4<u32> {
    return min(band.first_row + indices, vec4(band.last_row));
}

fn store(layer: u32, row: u32, column: u32, sum: Real) {
    if band.first_row + row <= band.last_row && column < params.n {
        c[(band.first_row + row) * params.n + column] = sum;
    }
}
