// A candidate for stencil in f32: one step over a grid of three axes. Change what you like within this contract, and run
//
//     gemmdb tune stencil --candidate FILE.wgsl --json
//
// Bindings    As declared below. grid and out have `lines` lines of `columns` cells, without padding, and every `rows`
//             lines make a plane. weights is span_z × span_y × span_x, all odd and at most 7, and may exceed the grid.
//             A cell of out is the sum of each weight times the cell that lies as far from it as the weight does
//             from the centre. A weight of 0 must be skipped. A grid of fewer axes has one plane, or one line.
// Boundary    A cell outside the grid is 0 if `boundary` is 0, the nearest cell if it is 1, and wraps round if it is 2.
// Workgroups  The entry point is `main`, with any @workgroup_size that the device allows. The shader
//             declares the u32 constants TILE_ROWS and TILE_COLUMNS, and the workgroups are
//             ceil(columns / TILE_COLUMNS) along x by ceil(lines / TILE_ROWS) along y.
// Output      out starts as NaN. Every cell must be written.
// Tolerance   A cell may differ from the CPU's by (n + 1) · 2^-23 · the sum of its |terms| in each step, where there are
//             n weights. Any order of summation passes. Rounding through f16 does not.
// Checks      Bounds checks stay on, and workgroup memory starts as zeros. Cooperative matrices are refused.

struct Sizes {
    lines: u32,
    columns: u32,
    rows: u32,
    span_z: u32,
    span_y: u32,
    span_x: u32,
    boundary: u32,
}

@group(0) @binding(0) var<storage, read_write> out: array<f32>;
@group(0) @binding(1) var<storage, read> sizes: Sizes;
@group(0) @binding(2) var<storage, read> grid: array<f32>;
@group(0) @binding(3) var<storage, read> weights: array<f32>;

const TILE_ROWS: u32 = 8;
const TILE_COLUMNS: u32 = 32;

@compute @workgroup_size(TILE_COLUMNS, TILE_ROWS)
fn main(@builtin(global_invocation_id) output: vec3<u32>) {
    if output.x >= sizes.columns || output.y >= sizes.lines {
        return;
    }
    let size = vec3(sizes.columns, sizes.rows, sizes.lines / sizes.rows);
    let span = vec3(sizes.span_x, sizes.span_y, sizes.span_z);
    let radius = span / 2;
    let centre = vec3(output.x, output.y % size.y, output.y / size.y);
    var sum = 0.0;
    for (var at = 0u; at < span.x * span.y * span.z; at++) {
        if weights[at] == 0 {
            continue;
        }
        // It lies `radius` past the cell, so that it is never negative.
        let place = centre + vec3(at % span.x, at / span.x % span.y, at / (span.x * span.y));
        var cell = min(max(place, radius) - radius, size - 1);
        if sizes.boundary == 2 {
            cell = (place + size - radius % size) % size;
        }
        if sizes.boundary != 0 || all(cell + radius == place) {
            sum += weights[at] * grid[(cell.z * size.y + cell.y) * size.x + cell.x];
        }
    }
    out[output.y * sizes.columns + output.x] = sum;
}
