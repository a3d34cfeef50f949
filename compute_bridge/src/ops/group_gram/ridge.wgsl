// One group's regression for each workgroup, as in regression.rs: the normal equations, and a step of refinement.
//
// A coefficient that is not settled by then becomes NaN, and the host takes a QR of its group.

struct Criteria {
    penalty: Real,
    least_survival: Real,
    largest_correction: Real,
    least_target: Real,
}

@group(0) @binding(0) var<storage, read_write> out: array<Result>;
@group(0) @binding(10) var<storage, read> criteria: Criteria;

// A team has a thread for each column of x. The threads that fill no team only help with the rows.
const TEAMS = THREADS / X_WIDTH;
// An odd pitch spreads a column over the memory banks.
const PITCH = X_WIDTH | 1u;

// The lower triangle of the equations, and then of their Cholesky factor times its pivots.
var<workgroup> cells: array<Real, X_WIDTH * PITCH>;
var<workgroup> solution: array<Real, X_WIDTH>;
// A value and a place in x for each thread.
var<workgroup> values: array<Real, THREADS>;
var<workgroup> row_starts: array<u32, THREADS>;

fn factor(thread: u32) {
    let row = thread % X_WIDTH;
    for (var k = 0u; k < X_WIDTH; k++) {
        workgroupBarrier();
        if row > k && thread < TEAMS * X_WIDTH {
            let multiple = cells[row * PITCH + k] / cells[k * PITCH + k];
            for (var column = k + 1 + thread / X_WIDTH; column <= row; column += TEAMS) {
                cells[row * PITCH + column] -= multiple * cells[column * PITCH + k];
            }
        }
    }
    workgroupBarrier();
}

// Fills `solution`. Each thread of the first team gives one value of the right side.
fn solve(thread: u32, right: Real) {
    var rest = right;
    for (var k = 0u; k < X_WIDTH; k++) {
        if thread == k {
            solution[k] = rest / cells[k * PITCH + k];
        }
        workgroupBarrier();
        if thread > k && thread < X_WIDTH {
            rest -= cells[thread * PITCH + k] * solution[k];
        }
    }
    for (var done = 1u; done <= X_WIDTH; done++) {
        let k = X_WIDTH - done;
        if thread == k {
            solution[k] = rest / cells[k * PITCH + k];
        }
        workgroupBarrier();
        if thread < k {
            rest -= cells[k * PITCH + thread] * solution[k];
        }
    }
}

// The thread's column of Xᵀ · (y − X · solution), and the largest size among its share of y.
fn weigh_by_residuals(thread: u32, begin: u32, len: u32) -> vec2<Real> {
    let column = thread % X_WIDTH;
    var slope = Real();
    var largest = Real();
    for (var first = 0u; first < len; first += THREADS) {
        if first + thread < len {
            let start = start_in_x(begin + first + thread);
            var residual = weight(begin + first + thread);
            largest = max(largest, abs(residual));
            for (var at = 0u; at < X_WIDTH; at++) {
                residual -= Real(x[start + at]) * solution[at];
            }
            values[thread] = residual;
            row_starts[thread] = start;
        }
        workgroupBarrier();
        for (var row = thread / X_WIDTH; row < min(THREADS, len - first); row += TEAMS) {
            slope += values[row] * Real(x[row_starts[row] + column]);
        }
        workgroupBarrier();
    }
    values[thread] = slope;
    workgroupBarrier();
    slope = Real();
    for (var team = 0u; team < TEAMS; team++) {
        slope += values[team * X_WIDTH + column];
    }
    return vec2(slope, largest);
}

// The largest of all threads' `own`.
fn largest_of(thread: u32, own: Real) -> Real {
    workgroupBarrier();
    values[thread] = own;
    for (var half = THREADS / 2; half > 0; half /= 2) {
        workgroupBarrier();
        if thread < half {
            values[thread] = max(values[thread], values[thread + half]);
        }
    }
    workgroupBarrier();
    return values[0];
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = params.begin + params.first_group + workgroup.x;
    let begin = starts[group].entry;
    let len = starts[group + 1].entry - begin;
    let column = thread % X_WIDTH;
    for (var at = thread; at < X_WIDTH * X_WIDTH; at += THREADS) {
        let i = at / X_WIDTH;
        let j = at % X_WIDTH;
        if j <= i {
            cells[i * PITCH + j] = total(group, i, j) + select(Real(), criteria.penalty, i == j);
        }
    }
    workgroupBarrier();
    let square = cells[column * PITCH + column];
    factor(thread);
    solve(thread, total(group, X_WIDTH, column));
    let first = solution[column];
    let weighed = weigh_by_residuals(thread, begin, len);
    solve(thread, weighed.x - criteria.penalty * first);
    let correction = solution[column];
    let found = first + correction;

    // Each coefficient counts by the norm of its column, so that their units do not matter.
    let norm = sqrt(square);
    let largest_target = largest_of(thread, weighed.y);
    let size = max(largest_target, largest_of(thread, abs(found) * norm));
    let is_settled = square >= 1e-150 && square < 1e150 && size < 1e300
        && cells[column * PITCH + column] > criteria.least_survival * square
        && (largest_target == 0.0 || largest_target > criteria.least_target)
        && abs(correction) * norm <= criteria.largest_correction * size;
    if thread < X_WIDTH {
        let result = select(Result(bitcast<f32>(params.nan)), Result(found), is_settled);
        out[group * X_WIDTH + thread] = select(result, Result(), len == 0);
    }
}
