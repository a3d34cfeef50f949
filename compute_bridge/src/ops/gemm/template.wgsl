// A candidate for gemm in f32: c = a · b. Change what you like within this contract, and run
//
//     gemmdb tune gemm --candidate FILE.wgsl --json
//
// Bindings    As declared below. a is m × k, b is k × n and c is m × n, each row by row without
//             padding. Every size is at least 1, and need not be a multiple of anything.
// Workgroups  The entry point is `main`, with any @workgroup_size that the device allows. The shader
//             declares the u32 constants TILE_ROWS and TILE_COLUMNS, and the grid is
//             ceil(n / TILE_COLUMNS) along x by ceil(m / TILE_ROWS) along y.
// Output      c starts as NaN. Every element must be written.
// Tolerance   An element may differ from the CPU's by (k + 1) · 2^-23 · the sum of |a[i, l] · b[l, j]|.
//             Any order of summation passes. Rounding through f16 or tf32 does not.
// Checks      Bounds checks stay on, and workgroup memory starts as zeros. Cooperative matrices are refused.

struct Sizes {
    m: u32,
    n: u32,
    k: u32,
}

@group(0) @binding(0) var<storage, read_write> c: array<f32>;
@group(0) @binding(1) var<storage, read> sizes: Sizes;
@group(0) @binding(2) var<storage, read> a: array<f32>;
@group(0) @binding(3) var<storage, read> b: array<f32>;

const SIDE: u32 = 16;
const TILE_ROWS: u32 = SIDE;
const TILE_COLUMNS: u32 = SIDE;

var<workgroup> a_tile: array<array<f32, SIDE>, SIDE>;
var<workgroup> b_tile: array<array<f32, SIDE>, SIDE>;

@compute @workgroup_size(SIDE, SIDE)
fn main(@builtin(global_invocation_id) output: vec3<u32>, @builtin(local_invocation_id) thread: vec3<u32>) {
    let row = output.y;
    let column = output.x;
    var sum = 0.0;
    for (var start = 0u; start < sizes.k; start += SIDE) {
        a_tile[thread.y][thread.x] = 0.0;
        b_tile[thread.y][thread.x] = 0.0;
        if row < sizes.m && start + thread.x < sizes.k {
            a_tile[thread.y][thread.x] = a[row * sizes.k + start + thread.x];
        }
        if column < sizes.n && start + thread.y < sizes.k {
            b_tile[thread.y][thread.x] = b[(start + thread.y) * sizes.n + column];
        }
        workgroupBarrier();
        for (var depth = 0u; depth < SIDE; depth++) {
            sum += a_tile[thread.y][depth] * b_tile[depth][thread.x];
        }
        workgroupBarrier();
    }
    if row < sizes.m && column < sizes.n {
        c[row * sizes.n + column] = sum;
    }
}
