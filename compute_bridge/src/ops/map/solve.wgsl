// One small system for each workgroup, by Gaussian elimination with partial pivoting in workgroup memory.
//
// The host defines Real, Wide, THREADS, SIDE, COLUMNS and HEAVY_CANCELLATION. It generates `first(row, column)`
// for the matrices and `second` for the right sides, with the bindings that they read.

struct Params {
    first_group: u32,
    rows: u32,
    one: u32,
}

var<immediate> params: Params;

@group(0) @binding(0) var<storage, read_write> out: array<Real>;

const LENGTH = SIDE + COLUMNS;
// An odd pitch spreads a column over the memory banks.
const PITCH = LENGTH | 1u;
// The threads that share a row of an update.
const TEAM = 8u;

// Each row of the matrix, and then of the right sides. The multiples that were taken from it replace its zeros.
var<workgroup> cells: array<Wide, SIDE * PITCH>;
var<workgroup> doubts: atomic<u32>;

fn pivot_row(k: u32) -> u32 {
    var chosen = k;
    var largest = abs(cells[k * PITCH + k]);
    for (var row = k + 1; row < SIDE; row++) {
        let size = abs(cells[row * PITCH + k]);
        if size > largest {
            chosen = row;
            largest = size;
        }
    }
    return chosen;
}

fn eliminate(thread: u32, k: u32) {
    workgroupBarrier();
    let chosen = pivot_row(k);
    workgroupBarrier();
    for (var column = thread; column < LENGTH; column += THREADS) {
        let own = cells[k * PITCH + column];
        cells[k * PITCH + column] = cells[chosen * PITCH + column];
        cells[chosen * PITCH + column] = own;
    }
    workgroupBarrier();
    for (var row = k + 1 + thread; row < SIDE; row += THREADS) {
        cells[row * PITCH + k] /= cells[k * PITCH + k];
    }
    workgroupBarrier();
    for (var row = k + 1 + thread / TEAM; row < SIDE; row += THREADS / TEAM) {
        let multiple = cells[row * PITCH + k];
        for (var column = k + 1 + thread % TEAM; column < LENGTH; column += TEAM) {
            cells[row * PITCH + column] -= multiple * cells[k * PITCH + column];
        }
    }
}

fn substitute(thread: u32, k: u32) {
    workgroupBarrier();
    for (var column = SIDE + thread; column < LENGTH; column += THREADS) {
        cells[k * PITCH + column] /= cells[k * PITCH + k];
    }
    workgroupBarrier();
    for (var at = thread; at < k * COLUMNS; at += THREADS) {
        let start = at / COLUMNS * PITCH;
        let column = SIDE + at % COLUMNS;
        cells[start + column] -= cells[start + k] * cells[k * PITCH + column];
    }
}

// Whether a pivot is more than what rounding leaves of the terms that made it.
fn survives(k: u32) -> bool {
    var terms = Wide();
    for (var at = 0u; at < k; at++) {
        terms += abs(cells[k * PITCH + at] * cells[at * PITCH + k]);
    }
    return abs(cells[k * PITCH + k]) > HEAVY_CANCELLATION * terms;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let system = params.first_group + workgroup.x;
    if thread == 0 {
        atomicStore(&doubts, 0u);
    }
    var is_sound = true;
    for (var at = thread; at < SIDE * SIDE; at += THREADS) {
        let value = Wide(first(system, at));
        is_sound &= abs(value) < 1e308;
        cells[at / SIDE * PITCH + at % SIDE] = value;
    }
    for (var at = thread; at < SIDE * COLUMNS; at += THREADS) {
        cells[at / COLUMNS * PITCH + SIDE + at % COLUMNS] = Wide(second(system, at));
    }
    for (var k = 0u; k < SIDE; k++) {
        eliminate(thread, k);
    }
    for (var done = 1u; done <= SIDE; done++) {
        substitute(thread, SIDE - done);
    }
    for (var k = thread; k < SIDE; k += THREADS) {
        is_sound &= survives(k);
    }
    if !is_sound {
        atomicStore(&doubts, 1u);
    }
    workgroupBarrier();
    // Adding the zero leaves no negative one.
    let addend = Real(bitcast<f32>(atomicLoad(&doubts) * 0x7fc00000u));
    for (var at = thread; at < SIDE * COLUMNS; at += THREADS) {
        out[system * SIDE * COLUMNS + at] = Real(cells[at / COLUMNS * PITCH + SIDE + at % COLUMNS]) + addend;
    }
}
