// A candidate for spmm in f32: out = a CSR matrix · x. Change what you like within this contract, and run
//
//     gemmdb tune spmm --candidate FILE.wgsl --json
//
// Bindings    As declared below. Row i of out is the sum of weights[e] · row columns[e] of x, for e from
//             offsets[i] up to offsets[i + 1]. x and out are `width` wide, row by row without padding.
//             A row may have no entries, or most of them. Columns repeat, and come in any order.
// Workgroups  The entry point is `main`, with any @workgroup_size that the device allows. The shader
//             declares the u32 constants TILE_ROWS and TILE_COLUMNS, and the grid is
//             ceil(width / TILE_COLUMNS) along x by ceil(rows / TILE_ROWS) along y.
// Output      out starts as NaN. Every element must be written, with 0 for an empty row.
// Tolerance   An element may differ from the CPU's by (n + 1) · 2^-23 · the sum of its |terms|, where the
//             longest row has n entries. Any order of summation passes. Rounding through f16 does not.
// Checks      Bounds checks stay on, and workgroup memory starts as zeros. Cooperative matrices are refused.

struct Sizes {
    rows: u32,
    width: u32,
}

@group(0) @binding(0) var<storage, read_write> out: array<f32>;
@group(0) @binding(1) var<storage, read> sizes: Sizes;
@group(0) @binding(2) var<storage, read> offsets: array<u32>;
@group(0) @binding(3) var<storage, read> columns: array<u32>;
@group(0) @binding(4) var<storage, read> weights: array<f32>;
@group(0) @binding(5) var<storage, read> x: array<f32>;

const TILE_ROWS: u32 = 8;
const TILE_COLUMNS: u32 = 32;

@compute @workgroup_size(TILE_COLUMNS, TILE_ROWS)
fn main(@builtin(global_invocation_id) output: vec3<u32>) {
    let row = output.y;
    let column = output.x;
    if row < sizes.rows && column < sizes.width {
        var sum = 0.0;
        for (var entry = offsets[row]; entry < offsets[row + 1]; entry++) {
            sum += weights[entry] * x[columns[entry] * sizes.width + column];
        }
        out[row * sizes.width + column] = sum;
    }
}
