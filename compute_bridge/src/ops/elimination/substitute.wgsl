// Solves with the triangle on a panel's diagonal, for the panel's rows of other columns.
//
// IS_FORWARD first exchanges their rows as the panel's were, and takes the lower triangle, whose
// diagonal is 1. Columns to the left of the panel are only exchanged. Otherwise it takes the upper.

const COLUMNS = THREADS / PANEL;

struct Params {
    first_group: u32,
    pitch: u32,
    // The panel's first row and column, and its width.
    first: u32,
    count: u32,
    first_column: u32,
    end_column: u32,
}

var<immediate> params: Params;

@group(0) @binding(0) var<storage, read_write> cells: array<Real>;
@group(0) @binding(1) var<storage, read> exchanges: array<u32>;

// By columns.
var<workgroup> corner: array<array<Real, PANEL>, PANEL>;
var<workgroup> solved: array<array<Real, PANEL>, COLUMNS>;

// The row whose value ends up in `row`. With this, all exchanges can be made at once.
fn origin(row: u32) -> u32 {
    var place = row;
    for (var step = params.first + params.count; step > params.first; step--) {
        let other = exchanges[step - 1];
        place = select(select(place, step - 1, place == other), other, place == step - 1);
    }
    return place;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let own = thread % PANEL;
    let slot = thread / PANEL;
    let row = params.first + own;
    let column = params.first_column + (params.first_group + workgroup.x) * COLUMNS + slot;
    let start = column * params.pitch;
    let is_beyond = column >= params.first + params.count;
    let has_cell = own < params.count && column < params.end_column && (is_beyond || column < params.first);

    for (var k = slot; k < params.count && own < params.count; k += COLUMNS) {
        corner[k][own] = cells[(params.first + k) * params.pitch + row];
    }
    var value = Real(0);
    var displaced = Real(0);
    if has_cell && IS_FORWARD {
        value = cells[start + origin(row)];
        displaced = cells[start + origin(exchanges[row])];
    } else if has_cell {
        value = cells[start + row];
    }
    storageBarrier();
    workgroupBarrier();
    if has_cell && IS_FORWARD && exchanges[row] >= params.first + params.count {
        cells[start + exchanges[row]] = displaced;
    }

    for (var step = 0u; step < params.count; step++) {
        let k = select(params.count - 1 - step, step, IS_FORWARD);
        if own == k {
            if !IS_FORWARD {
                value /= corner[k][k];
            }
            solved[slot][k] = value;
        }
        workgroupBarrier();
        if has_cell && is_beyond && select((own < k), (own > k), IS_FORWARD) {
            value = fma(-corner[k][own], solved[slot][k], value);
        }
    }
    if has_cell {
        cells[start + row] = value;
    }
}
