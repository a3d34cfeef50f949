// Lays out the row-major a, and after it the right sides b, column by column.

struct Params {
    first_group: u32,
    side: u32,
    width: u32,
    pitch: u32,
    // If so, b is not read.
    b_is_identity: u32,
}

var<immediate> params: Params;

@group(0) @binding(0) var<storage, read_write> cells: array<Real>;
@group(0) @binding(1) var<storage, read> a: array<Real>;
@group(0) @binding(2) var<storage, read> b: array<Real>;

fn given(row: u32, column: u32) -> Real {
    if column < params.side {
        return a[row * params.side + column];
    }
    if params.b_is_identity != 0 {
        return select(Real(0), Real(1), row == column - params.side);
    }
    return b[row * (params.width - params.side) + column - params.side];
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let index = (params.first_group + workgroup.x) * THREADS + thread;
    let row = index % params.side;
    let column = index / params.side;
    if column < params.width {
        cells[column * params.pitch + row] = given(row, column);
    }
}
