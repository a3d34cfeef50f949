// The passes that take each cell by itself: into the layout by columns, and out of it.
//
// Each column is divided by its scale, so that no sum of squares overflows. Q starts as the signs of
// R's diagonal, which R gives up.

const LOAD = 0u;
const TAKE_R = 1u;
const START_Q = 2u;
const TAKE_Q = 3u;

struct Params {
    first_group: u32,
    rows: u32,
    columns: u32,
    pitch: u32,
    kind: u32,
}

var<immediate> params: Params;

@group(0) @binding(0) var<storage, read_write> out: array<Real>;
@group(0) @binding(1) var<storage, read_write> cells: array<Real>;
@group(0) @binding(2) var<storage, read> a: array<Real>;
@group(0) @binding(3) var<storage, read> scales: array<Real>;

fn diagonal_sign(at: u32) -> Real {
    return select(Real(1), Real(-1), cells[at * params.pitch + at] < 0);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let index = (params.first_group + workgroup.x) * THREADS + thread;
    let row = index / params.columns;
    let column = index % params.columns;
    let rank = min(params.rows, params.columns);
    let cell = column * params.pitch + row;
    if row >= params.rows {
        return;
    }
    if params.kind == LOAD {
        cells[cell] = a[index] / scales[column];
    } else if params.kind == TAKE_R && row < rank {
        let value = cells[cell] * diagonal_sign(row) * scales[column];
        out[params.rows * rank + index] = select(value, Real(0), column < row);
    } else if params.kind == START_Q && row == column {
        cells[cell] = diagonal_sign(row);
    } else if params.kind == START_Q {
        cells[cell] = 0;
    } else if params.kind == TAKE_Q && column < rank {
        out[row * rank + column] = cells[cell];
    }
}
