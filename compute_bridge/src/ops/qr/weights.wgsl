// Adds up the slices of Vᵀ · C, and solves with the panel's triangle T, or with its transpose.

const COLUMNS = THREADS / PANEL;

struct Params {
    first_group: u32,
    // The panel's first column, and its width.
    first: u32,
    count: u32,
    columns: u32,
    slices: u32,
    is_transposed: u32,
}

var<immediate> params: Params;

@group(0) @binding(0) var<storage, read_write> weights: array<Real>;
@group(0) @binding(1) var<storage, read> slices: array<Real>;
@group(0) @binding(2) var<storage, read> triangles: array<Real>;

var<workgroup> solved: array<array<Real, PANEL>, COLUMNS>;

fn triangle(one: u32, other: u32) -> Real {
    return triangles[(params.first + max(one, other)) * PANEL + min(one, other)];
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let own = thread % PANEL;
    let slot = thread / PANEL;
    let column = (params.first_group + workgroup.x) * COLUMNS + slot;
    let has_cell = own < params.count && column < params.columns;

    var value = Real(0);
    for (var slice = 0u; slice < params.slices && has_cell; slice++) {
        value += slices[(slice * params.columns + column) * PANEL + own];
    }
    let goes_down = params.is_transposed == 1;
    for (var step = 0u; step < params.count; step++) {
        let k = select(params.count - 1 - step, step, goes_down);
        if own == k {
            value /= triangle(k, k);
            solved[slot][k] = value;
        }
        workgroupBarrier();
        if has_cell && select((own < k), (own > k), goes_down) {
            value = fma(-triangle(k, own), solved[slot][k], value);
        }
    }
    if has_cell {
        weights[column * PANEL + own] = value;
    }
}
