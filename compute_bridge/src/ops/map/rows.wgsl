// Reduces each row of a fused formula to one number, as row.rs and distance.rs do. LANES threads share a row.
//
// The host defines Real, Wide, Result, THREADS, LANES, WIDTH and REDUCTION. It generates
// `first(row, column)`, and for a distance `second`, with the bindings that they read.

const MIN = 0u;
const MAX = 1u;
const ARGMIN = 2u;
const ARGMAX = 3u;
const SUM = 4u;
const MEAN = 5u;
const NORM = 6u;
const L1 = 7u;
const L2 = 8u;
const INNER_PRODUCT = 9u;
const COSINE = 10u;

const NO_COSINE = -1.0;
// The columns that fill all lanes. As on the CPU, the rest come first in a sum.
const SHARED_WIDTH = WIDTH / LANES * LANES;

struct Params {
    first_group: u32,
    rows: u32,
    one: u32,
}

var<immediate> params: Params;

@group(0) @binding(0) var<storage, read_write> out: array<Result>;

struct Best {
    value: Real,
    column: u32,
}

var<workgroup> lane_bests: array<Best, THREADS>;
var<workgroup> lane_sums: array<vec3<Wide>, THREADS>;

// Only the least passes a NaN over. Of equals, the earlier wins.
fn better(a: Best, b: Best) -> Best {
    let wants_least = REDUCTION == MIN || REDUCTION == ARGMIN;
    var b_wins = b.column < a.column;
    if is_nan(a.value) != is_nan(b.value) {
        b_wins = is_nan(b.value) != (REDUCTION == MIN);
    } else if !is_nan(a.value) && a.value != b.value {
        b_wins = (b.value < a.value) == wants_least;
    }
    return Best(select(a.value, b.value, b_wins), select(a.column, b.column, b_wins));
}

// What two elements add to the row's sums. Only the cosine has three.
fn terms(x: Wide, y: Wide) -> vec3<Wide> {
    switch REDUCTION {
        case NORM: { return vec3(x * x, 0, 0); }
        case L1: { return vec3(abs(x - y), 0, 0); }
        case L2: { return vec3((x - y) * (x - y), 0, 0); }
        case INNER_PRODUCT: { return vec3(x * y, 0, 0); }
        case COSINE: { return vec3(x * y, x * x, y * y); }
        default: { return vec3(x, 0, 0); }
    }
}

// The factor has a product rounded before it is added, as on the CPU.
fn terms_at(row: u32, column: u32) -> vec3<Wide> {
    let own = terms(Wide(first(row, column)), Wide(second(row, column)));
    return select(own, own * Wide(params.one), REAL_BYTES == 8 || REDUCTION == L2);
}

fn is_wide_nan(x: Wide) -> bool {
    return (bitcast<u32>(f32(x)) & 0x7fffffffu) > INFINITY_BITS;
}

fn from_sums(sums: vec3<Wide>) -> Wide {
    switch REDUCTION {
        case MEAN: { return sums.x / Wide(WIDTH * params.one); }
        case NORM, L2: { return sqrt(sums.x); }
        case COSINE: {
            let distance = 1 - sums.x / (sqrt(sums.y * sums.z) * Wide(params.one));
            let has_zeros = (sums.y == 0 && !is_wide_nan(sums.y)) || (sums.z == 0 && !is_wide_nan(sums.z));
            return select(select(clamp(distance, 0.0, 2.0), distance, is_wide_nan(distance)), NO_COSINE, has_zeros);
        }
        default: { return sums.x; }
    }
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let lane = thread % LANES;
    let own_row = (params.first_group + workgroup.x) * (THREADS / LANES) + thread / LANES;
    // Threads past the end repeat the last row, because every thread must reach the barrier.
    let row = min(own_row, params.rows - 1);
    let is_leader = lane == 0 && own_row < params.rows;

    if REDUCTION <= ARGMAX {
        let start = min(lane, WIDTH - 1);
        var best = Best(first(row, start), start);
        for (var column = lane + LANES; column < WIDTH; column += LANES) {
            best = better(best, Best(first(row, column), column));
        }
        lane_bests[thread] = best;
        workgroupBarrier();
        if is_leader {
            for (var other = 1u; other < LANES; other++) {
                best = better(best, lane_bests[thread + other]);
            }
            let unsigned_zero = select(best.value, Real(), best.value == 0 && !is_nan(best.value));
            out[row] = select(Result(best.column + 1), Result(unsigned_zero), REDUCTION <= MAX);
        }
    } else {
        var sums = vec3<Wide>();
        for (var column = lane; column < SHARED_WIDTH; column += LANES) {
            sums += terms_at(row, column);
        }
        lane_sums[thread] = sums;
        workgroupBarrier();
        if is_leader {
            sums = vec3<Wide>();
            for (var column = SHARED_WIDTH; column < WIDTH; column++) {
                sums += terms_at(row, column);
            }
            for (var other = 0u; other < LANES; other++) {
                sums += lane_sums[thread + other];
            }
            let result = in_range(row, sums);
            out[row] = Result(select(result, Wide(), result == 0 && !is_wide_nan(result)));
        }
    }
}
