// The sums of A·B, one workgroup for each TILE_M × TILE_N tile of them.
//
// The host defines Real, TILE_M, TILE_N, TILE_K, and BLOCKS_M and BLOCKS_N (1 or 2). Each thread
// keeps BLOCKS_M × BLOCKS_N blocks of 4×4 sums in registers. While one stage of workgroup memory
// is multiplied, the next TILE_K columns of A and rows of B are fetched into the other.
//
// A tile_ends.wgsl says where operands come from and where sums go, by defining layer_at,
// rows_of_a and store. It also defines what plain_tiles.wgsl and products.wgsl do, unless it comes with them.
//
// A "line" is a row of A or a column of B, and a "quad" is four lines a quarter of a tile apart,
// held as one vec4. Quads are gathered with scalar loads, so any stride and alignment will do, and
// neighbouring threads still touch neighbouring addresses when they load and when they store.

const QUADS_M = TILE_M / 4;
const QUADS_N = TILE_N / 4;
const THREADS_M = QUADS_M / BLOCKS_M;
const THREADS_N = QUADS_N / BLOCKS_N;
const THREADS = THREADS_M * THREADS_N;

// The threads that share a quad take turns along k.
const SHARERS_A = min(THREADS / QUADS_M, TILE_K);
const SHARERS_B = min(THREADS / QUADS_N, TILE_K);
const FETCHES_A = TILE_K / SHARERS_A;
const FETCHES_B = TILE_K / SHARERS_B;
const_assert FETCHES_A <= 2 && FETCHES_B <= 2;

// One quad of padding puts each k in its own memory banks.
const PITCH_A = QUADS_M + 1;
const PITCH_B = QUADS_N + 1;

var<workgroup> a_stages: array<vec4<Real>, 2 * TILE_K * PITCH_A>;
var<workgroup> b_stages: array<vec4<Real>, 2 * TILE_K * PITCH_B>;

// Where an operand starts, and the distances to its next line and its next k.
struct Lines {
    start: u32,
    line: u32,
    k: u32,
}

// One of the products of a dispatch, or a slice of one along k.
struct Layer {
    k_begin: u32,
    k_end: u32,
    a: Lines,
    b: Lines,
}

// One thread's part in copying an operand's tile to workgroup memory.
struct Fetcher {
    quad: u32,
    k: u32,
    lines: vec4<u32>,
}

fn fetcher(thread: u32, quads: u32, sharers: u32, operand: Lines, first: u32, lines: u32) -> Fetcher {
    let slot = thread % (quads * sharers);
    let k_is_contiguous = operand.k == 1;
    let quad = select(slot % quads, slot / sharers, k_is_contiguous);
    let k = select(slot / quads, slot % sharers, k_is_contiguous);
    // Lines past the edge repeat the last one: their sums are never used.
    return Fetcher(quad, k, min(first + quad + quads * vec4(0u, 1u, 2u, 3u), vec4(lines - 1)));
}

fn fetch_a(line_starts: vec4<u32>, k: u32, layer: Layer) -> vec4<Real> {
    if k >= layer.k_end {
        return vec4<Real>();
    }
    return quad_of_a(line_starts, k, layer.a.k);
}

fn fetch_b(line_starts: vec4<u32>, k: u32, layer: Layer) -> vec4<Real> {
    if k >= layer.k_end {
        return vec4<Real>();
    }
    return quad_of_b(line_starts, k, layer.b.k);
}

alias Sums = array<array<array<vec4<Real>, 4>, BLOCKS_N>, BLOCKS_M>;

// NVIDIA's compiler needs fewest registers when it unrolls the loops over blocks itself, but it
// leaves f64 arrays that a loop indexes in memory. Measured, the wrong way costs f32 30% of its
// speed and f64 over 90%.
const LOOP_OVER_BLOCKS = REAL_BYTES == 4;

fn multiply(sums: ptr<function, Sums>, a_at: u32, b_at: u32) {
    if LOOP_OVER_BLOCKS {
        for (var i = 0u; i < BLOCKS_M; i++) {
            for (var j = 0u; j < BLOCKS_N; j++) {
                multiply_block(sums, i, j, a_at, b_at);
            }
        }
    } else {
        multiply_block(sums, 0, 0, a_at, b_at);
        multiply_block(sums, 0, 1, a_at, b_at);
        multiply_block(sums, 1, 0, a_at, b_at);
        multiply_block(sums, 1, 1, a_at, b_at);
    }
}

fn multiply_block(sums: ptr<function, Sums>, i: u32, j: u32, a_at: u32, b_at: u32) {
    if i < BLOCKS_M && j < BLOCKS_N {
        let rows = a_stages[a_at + i * THREADS_M];
        let columns = b_stages[b_at + j * THREADS_N];
        sums[i][j][0] = accumulate(sums[i][j][0], rows.xxxx, columns);
        sums[i][j][1] = accumulate(sums[i][j][1], rows.yyyy, columns);
        sums[i][j][2] = accumulate(sums[i][j][2], rows.zzzz, columns);
        sums[i][j][3] = accumulate(sums[i][j][3], rows.wwww, columns);
    }
}

// A loop around a long store would not be unrolled, which would also leave the sums in memory.
fn store_sums(sums: ptr<function, Sums>, layer: u32, row: u32, column: u32) {
    if LOOP_OVER_BLOCKS && STORE_IS_SHORT {
        for (var i = 0u; i < BLOCKS_M; i++) {
            for (var j = 0u; j < BLOCKS_N; j++) {
                store_block(sums, i, j, layer, row, column);
            }
        }
    } else {
        store_block(sums, 0, 0, layer, row, column);
        store_block(sums, 0, 1, layer, row, column);
        store_block(sums, 1, 0, layer, row, column);
        store_block(sums, 1, 1, layer, row, column);
    }
}

fn store_block(sums: ptr<function, Sums>, i: u32, j: u32, layer: u32, first_row: u32, first_column: u32) {
    if i < BLOCKS_M && j < BLOCKS_N {
        let row = first_row + i * THREADS_M;
        let column = first_column + j * THREADS_N;
        store_quad(layer, row, column, sums[i][j][0]);
        store_quad(layer, row + QUADS_M, column, sums[i][j][1]);
        store_quad(layer, row + 2 * QUADS_M, column, sums[i][j][2]);
        store_quad(layer, row + 3 * QUADS_M, column, sums[i][j][3]);
    }
}

fn store_quad(layer: u32, row: u32, column: u32, sums: vec4<Real>) {
    store(layer, row, column, sums.x);
    store(layer, row, column + QUADS_N, sums.y);
    store(layer, row, column + 2 * QUADS_N, sums.z);
    store(layer, row, column + 3 * QUADS_N, sums.w);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = params.first_group + workgroup.x;
    let tiles_m = (params.m + TILE_M - 1) / TILE_M;
    let tiles_n = (params.n + TILE_N - 1) / TILE_N;
    let first_column = group % tiles_n * TILE_N;
    let first_row = group / tiles_n % tiles_m * TILE_M;
    if !is_wanted(first_row, first_column) {
        return;
    }
    let layer = layer_at(group / (tiles_n * tiles_m));
    begin_tile(thread, first_row, first_column);

    let from_a = fetcher(thread, QUADS_M, SHARERS_A, layer.a, first_row, params.m);
    let from_b = fetcher(thread, QUADS_N, SHARERS_B, layer.b, first_column, params.n);
    let a_starts = layer.a.start + rows_of_a(from_a.lines) * layer.a.line;
    let b_starts = layer.b.start + from_b.lines * layer.b.line;
    let a_slot = from_a.k * PITCH_A + from_a.quad;
    let b_slot = from_b.k * PITCH_B + from_b.quad;

    // Neighbouring threads cover a patch four threads wide, so that they read few distinct quads.
    let thread_n = thread % 4 + thread / (4 * THREADS_M) * 4;
    let thread_m = thread / 4 % THREADS_M;

    for (var i = 0u; i < FETCHES_A; i++) {
        a_stages[a_slot + i * SHARERS_A * PITCH_A] = fetch_a(a_starts, layer.k_begin + from_a.k + i * SHARERS_A, layer);
    }
    for (var i = 0u; i < FETCHES_B; i++) {
        b_stages[b_slot + i * SHARERS_B * PITCH_B] = fetch_b(b_starts, layer.k_begin + from_b.k + i * SHARERS_B, layer);
    }
    workgroupBarrier();

    var sums = Sums();
    var stage = 0u;
    for (var k_next = layer.k_begin + TILE_K; k_next < layer.k_end + TILE_K; k_next += TILE_K) {
        // Named values stay in registers, where an array of f64 would not.
        let first_a = fetch_a(a_starts, k_next + from_a.k, layer);
        let second_a = fetch_a(a_starts, k_next + from_a.k + (FETCHES_A - 1) * SHARERS_A, layer);
        let first_b = fetch_b(b_starts, k_next + from_b.k, layer);
        let second_b = fetch_b(b_starts, k_next + from_b.k + (FETCHES_B - 1) * SHARERS_B, layer);

        for (var k = 0u; k < TILE_K; k++) {
            multiply(&sums, (stage + k) * PITCH_A + thread_m, (stage + k) * PITCH_B + thread_n);
        }

        stage ^= TILE_K;
        a_stages[a_slot + stage * PITCH_A] = first_a;
        b_stages[b_slot + stage * PITCH_B] = first_b;
        if FETCHES_A == 2 {
            a_stages[a_slot + (stage + SHARERS_A) * PITCH_A] = second_a;
        }
        if FETCHES_B == 2 {
            b_stages[b_slot + (stage + SHARERS_B) * PITCH_B] = second_b;
        }
        workgroupBarrier();
    }

    store_sums(&sums, group / (tiles_n * tiles_m), first_row + thread_m, first_column + thread_n);
}
