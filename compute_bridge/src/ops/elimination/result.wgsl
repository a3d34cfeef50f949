// Writes the survival of each pivot, and then the row-major result: the solutions, the pivots with
// WANTS_PIVOTS, or the lower factor with IS_CHOLESKY.

struct Params {
    first_group: u32,
    side: u32,
    columns: u32,
    pitch: u32,
}

var<immediate> params: Params;

@group(0) @binding(0) var<storage, read_write> out: array<Real>;
@group(0) @binding(1) var<storage, read> cells: array<Real>;
@group(0) @binding(2) var<storage, read> exchanges: array<u32>;
@group(0) @binding(3) var<storage, read> a: array<Real>;

fn cell(row: u32, column: u32) -> Real {
    return cells[column * params.pitch + row];
}

fn survival(at: u32) -> Real {
    let pivot = cell(at, at);
    if IS_CHOLESKY {
        return pivot * pivot / a[at * params.side + at];
    }
    var terms = Real(0);
    for (var k = 0u; k < at; k++) {
        terms += abs(cell(at, k) * cell(k, at));
    }
    return abs(pivot / terms);
}

fn result(row: u32, column: u32) -> Real {
    if IS_CHOLESKY {
        return select(cell(row, column), Real(0), column > row);
    }
    if WANTS_PIVOTS {
        return select(-cell(row, row), cell(row, row), exchanges[row] == row);
    }
    return cell(row, params.side + column);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let index = (params.first_group + workgroup.x) * THREADS + thread;
    if index < params.side {
        out[index] = survival(index);
    } else if index < params.side * (1 + params.columns) {
        out[index] = result((index - params.side) / params.columns, (index - params.side) % params.columns);
    }
}
