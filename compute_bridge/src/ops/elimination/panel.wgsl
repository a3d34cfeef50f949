// Factors a panel of columns from its diagonal down, in one workgroup: by LU with partial pivoting,
// or with IS_CHOLESKY as L · Lᵀ.
//
// It is Crout's order: a column takes all its updates just before its pivot is chosen, so each cell
// is written twice, and not once for each column to its left. A row always belongs to the same thread.

struct Params {
    first_group: u32,
    side: u32,
    pitch: u32,
    // The panel's first row and column, and its width.
    first: u32,
    count: u32,
}

var<immediate> params: Params;

@group(0) @binding(0) var<storage, read_write> cells: array<Real>;
@group(0) @binding(1) var<storage, read_write> exchanges: array<u32>;

// The rows of the upper factor so far.
var<workgroup> upper: array<array<Real, PANEL>, PANEL>;
var<workgroup> pivot_row: array<Real, PANEL>;
// Each thread's candidate for the pivot.
var<workgroup> best_values: array<Real, THREADS>;
var<workgroup> best_rows: array<u32, THREADS>;

// `column` is counted within the panel.
fn at(row: u32, column: u32) -> u32 {
    return (params.first + column) * params.pitch + row;
}

fn first_own_row(thread: u32, least: u32) -> u32 {
    let row = params.first + thread;
    return select(row, row + THREADS, row < least);
}

// Brings the thread's rows of `column` up to date, and leaves the largest as its candidate.
fn update_column(thread: u32, column: u32) {
    let diagonal = params.first + column;
    var best_value = Real(0);
    var best_row = diagonal;
    for (var row = first_own_row(thread, diagonal); row < params.side; row += THREADS) {
        var value = cells[at(row, column)];
        var k = 0u;
        // Four loads at a time hide each other's wait.
        for (; k + 4 <= column; k += 4) {
            let lower = vec4(cells[at(row, k)], cells[at(row, k + 1)], cells[at(row, k + 2)], cells[at(row, k + 3)]);
            value = fma(-lower.x, upper[k][column], value);
            value = fma(-lower.y, upper[k + 1][column], value);
            value = fma(-lower.z, upper[k + 2][column], value);
            value = fma(-lower.w, upper[k + 3][column], value);
        }
        for (; k < column; k++) {
            value = fma(-cells[at(row, k)], upper[k][column], value);
        }
        cells[at(row, column)] = value;
        if abs(value) > abs(best_value) {
            best_value = value;
            best_row = row;
        }
    }
    best_values[thread] = best_value;
    best_rows[thread] = best_row;
}

// Leaves the largest candidate first. Of equal ones the top row wins, whatever THREADS is.
fn choose_pivot(thread: u32) {
    for (var left = THREADS; left > 1; left = (left + 3) / 4) {
        let step = (left + 3) / 4;
        if thread < step {
            var value = best_values[thread];
            var row = best_rows[thread];
            for (var other = thread + step; other < left; other += step) {
                let size = abs(best_values[other]);
                if size > abs(value) || (size == abs(value) && best_rows[other] < row) {
                    value = best_values[other];
                    row = best_rows[other];
                }
            }
            best_values[thread] = value;
            best_rows[thread] = row;
        }
        workgroupBarrier();
    }
}

@compute @workgroup_size(THREADS)
fn main(@builtin(local_invocation_index) thread: u32) {
    for (var column = 0u; column < params.count; column++) {
        let diagonal = params.first + column;
        update_column(thread, column);
        storageBarrier();
        workgroupBarrier();
        if !IS_CHOLESKY {
            choose_pivot(thread);
        }

        // The thread of each column of the panel exchanges its two cells.
        if thread < params.count {
            if IS_CHOLESKY {
                pivot_row[thread] = cells[at(params.first + thread, column)];
            } else {
                let chosen = best_rows[0];
                pivot_row[thread] = cells[at(chosen, thread)];
                cells[at(chosen, thread)] = cells[at(diagonal, thread)];
                if thread == column {
                    exchanges[diagonal] = chosen;
                }
            }
        }
        storageBarrier();
        workgroupBarrier();

        var pivot = pivot_row[column];
        if IS_CHOLESKY {
            pivot = sqrt(pivot);
        }
        if thread < params.count {
            var value = pivot_row[thread];
            if IS_CHOLESKY {
                value /= pivot;
            } else if thread > column {
                for (var k = 0u; k < column; k++) {
                    value = fma(-pivot_row[k], upper[k][thread], value);
                }
            }
            upper[column][thread] = value;
            if thread == column {
                cells[at(diagonal, thread)] = pivot;
            } else if !IS_CHOLESKY {
                cells[at(diagonal, thread)] = value;
            }
        }
        for (var row = first_own_row(thread, diagonal + 1); row < params.side; row += THREADS) {
            cells[at(row, column)] /= pivot;
        }
        workgroupBarrier();
    }
}
