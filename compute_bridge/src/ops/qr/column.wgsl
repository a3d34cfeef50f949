// One step through a panel: it applies the reflector of column `step` − 1, and gathers what that of
// column `step` needs. So the workgroups, which each have a band of rows, meet only between dispatches.
//
// A column's reflector is v = (1, tail / (head ± norm)). Its product with any other column of the
// panel follows from that column's product with the tail. For an earlier reflector, that is a cell of T.

const LANES = THREADS / PANEL;
// Squares below this have lost digits. They stand for under 10⁻²⁸⁹ of their column's largest value.
const NEGLIGIBLE = Real(1e-290);

struct Params {
    first_group: u32,
    rows: u32,
    pitch: u32,
    // The panel's first row and column, and its width.
    first: u32,
    count: u32,
    band: u32,
    bands: u32,
    step: u32,
}

var<immediate> params: Params;

@group(0) @binding(0) var<storage, read_write> cells: array<Real>;
@group(0) @binding(1) var<storage, read_write> reflectors: array<Real>;
@group(0) @binding(2) var<storage, read_write> triangles: array<Real>;
// For even steps and for odd ones: the panel's row of the head, and then each band's products with the tail.
@group(0) @binding(3) var<storage, read_write> sums: array<Real>;

var<workgroup> shares: array<array<Real, LANES>, PANEL>;

// `column` is counted within the panel.
fn at(row: u32, column: u32) -> u32 {
    return (params.first + column) * params.pitch + row;
}

fn sum_at(step: u32, line: u32, column: u32) -> u32 {
    return (step % 2 * (1 + params.bands) + line) * PANEL + column;
}

fn total(column: u32) -> Real {
    var sum = Real(0);
    for (var lane = 0u; lane < LANES; lane++) {
        sum += shares[column][lane];
    }
    return sum;
}

fn reflect_own(pivot: u32, own: u32, rows: vec2<u32>, keeps_triangle: bool) {
    let diagonal = params.first + pivot;
    let head = sums[sum_at(pivot, 0, pivot)];
    let tail_squares = total(pivot);
    let squares = fma(head, head, tail_squares);
    var norm = head;
    var shrink = Real(0);
    if squares > NEGLIGIBLE {
        norm = select(sqrt(squares), -sqrt(squares), head < 0);
        shrink = 1 / (head + norm);
    }
    let half_square = (1 + tail_squares * shrink * shrink) / 2;
    let product = fma(shrink, total(own), sums[sum_at(pivot, 0, own)]);
    if keeps_triangle {
        triangles[diagonal * PANEL + own] = select(product, half_square, own == pivot);
    }

    let weight = product / half_square;
    for (var row = rows.x; row < rows.y && own >= pivot; row += LANES) {
        var v = Real(u32(row == diagonal));
        if row > diagonal {
            v = shrink * cells[at(row, pivot)];
        }
        if own > pivot {
            cells[at(row, own)] -= weight * v;
        } else {
            reflectors[at(row, own)] = v;
            if row == diagonal {
                cells[at(row, own)] = -norm;
            }
        }
    }
}

fn product_with_tail(own: u32, rows: vec2<u32>) -> Real {
    let diagonal = params.first + params.step;
    var sum = Real(0);
    for (var row = rows.x; row < rows.y; row += LANES) {
        var value: Real;
        if own < params.step {
            value = reflectors[at(row, own)];
        } else {
            value = cells[at(row, own)];
        }
        if row > diagonal {
            sum = fma(value, cells[at(row, params.step)], sum);
        } else if row == diagonal {
            sums[sum_at(params.step, 0, own)] = value;
        }
    }
    return sum;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let band = params.first_group + workgroup.x;
    let own = thread / LANES;
    let lane = thread % LANES;
    let top = params.first + band * params.band;
    let rows = vec2(top + lane, min(top + params.band, params.rows));
    let has_column = own < params.count;

    if params.step > 0 {
        var share = Real(0);
        for (var other = lane; other < params.bands && has_column; other += LANES) {
            share += sums[sum_at(params.step - 1, 1 + other, own)];
        }
        shares[own][lane] = share;
        workgroupBarrier();
        if has_column {
            reflect_own(params.step - 1, own, rows, band == 0 && lane == 0);
        }
        storageBarrier();
        workgroupBarrier();
    }
    if params.step < params.count {
        if has_column {
            shares[own][lane] = product_with_tail(own, rows);
        }
        workgroupBarrier();
        if has_column && lane == 0 {
            sums[sum_at(params.step, 1 + band, own)] = total(own);
        }
    }
}
