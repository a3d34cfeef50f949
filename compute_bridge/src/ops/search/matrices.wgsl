// Screens a tile of rows against a tile of queries on the card's matrix units.
//
// Both are scaled to the norm MAGNITUDE and rounded to f16: the queries by halves.wgsl, and the rows on their
// way to workgroup memory, so the column needs no second copy. Sums are f32. Each subgroup of 32 threads keeps two strips of
// 16 rows × 64 queries, while the next TILE_K values of each vector are fetched into registers.
//
// The host also defines TILE_M, TILE_N and MAGNITUDE_LOG2. Unit is a vec4.

alias Rows = coop_mat16x16<f16, A>;
alias Queries = coop_mat16x16<f16, B>;
alias Sums = coop_mat16x16<f32, C>;

const MAGNITUDE = f32(1u << MAGNITUDE_LOG2);

const TILE_K = 16u;
const SUBGROUPS_N = TILE_N / 64;
const SUBGROUPS = TILE_M / 32 * SUBGROUPS_N;
const THREADS = 32 * SUBGROUPS;

// Distances along k count vec4s. Two of padding keep neighbouring vectors in different banks.
const UNITS = TILE_K / 4;
const PITCH = UNITS + 2;
const VECTORS_PER_FETCH = THREADS / UNITS;
const FETCHES_A = TILE_M / VECTORS_PER_FETCH;
const FETCHES_B = TILE_N / VECTORS_PER_FETCH;

// Matrices load only from multiples of 16 bytes, and a driver may lay these out in any order without
// padding. So each variable in workgroup memory must have such a size.
var<workgroup> a_stage: array<vec4<f16>, TILE_M * PITCH>;
var<workgroup> b_stage: array<vec4<f16>, TILE_N * PITCH>;
// Which thread holds which sum is hidden, so each subgroup lays one matrix at a time out here.
var<workgroup> laid_out: array<f32, SUBGROUPS * 256>;
var<workgroup> tile_rows: array<RowTerms, TILE_M>;

struct Strip {
    first: Sums,
    second: Sums,
    third: Sums,
    fourth: Sums,
}

fn multiply(strip: ptr<function, Strip>, a_at: u32, b0: Queries, b1: Queries, b2: Queries, b3: Queries) {
    let rows = coopLoadT<Rows>(&a_stage[a_at], PITCH);
    strip.first = coopMultiplyAdd(rows, b0, strip.first);
    strip.second = coopMultiplyAdd(rows, b1, strip.second);
    strip.third = coopMultiplyAdd(rows, b2, strip.third);
    strip.fourth = coopMultiplyAdd(rows, b3, strip.fourth);
}

fn screen_matrix(sums: Sums, subgroup: u32, lane: u32, first_row: u32, query: u32, query_terms: vec4<f32>) {
    subgroupBarrier();
    coopStoreT(sums, &laid_out[subgroup * 256], 16u);
    subgroupBarrier();
    for (var pair = 0u; pair < 8; pair++) {
        let row = tile_rows[first_row + 2 * pair + lane / 16];
        screen(row, query, query_terms, laid_out[subgroup * 256 + 32 * pair + lane]);
    }
}

fn screen_strip(strip: ptr<function, Strip>, subgroup: u32, lane: u32, first_row: u32, query: u32) {
    let last = params.n - 1;
    screen_matrix(strip.first, subgroup, lane, first_row, query, terms[min(query, last)]);
    screen_matrix(strip.second, subgroup, lane, first_row, query + 16, terms[min(query + 16, last)]);
    screen_matrix(strip.third, subgroup, lane, first_row, query + 32, terms[min(query + 32, last)]);
    screen_matrix(strip.fourth, subgroup, lane, first_row, query + 48, terms[min(query + 48, last)]);
}

// Whether no row of the tile has a label below that of any query.
fn are_parted(lane: u32, first_index: u32, first_query: u32) -> bool {
    var least = 0xffffffffu;
    var greatest = 0u;
    for (var at = lane; at < max(TILE_M, TILE_N); at += 32) {
        least = min(least, labels[place_at(first_index + at % TILE_M)]);
        greatest = max(greatest, query_labels[min(first_query + at % TILE_N, params.n - 1)]);
    }
    return subgroupMin(least) >= subgroupMax(greatest);
}

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) workgroup: vec3<u32>,
    @builtin(local_invocation_index) thread: u32,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_invocation_id) lane: u32,
) {
    let group = params.first_group + workgroup.x;
    let tiles_n = (params.n + TILE_N - 1) / TILE_N;
    let first_index = group / tiles_n * TILE_M;
    let first_query = group % tiles_n * TILE_N;
    let units = params.k / 4;
    // This spares half of a table's pairs with itself.
    if params.labelling == LESS {
        let verdict = u32(are_parted(lane, first_index, first_query));
        if thread == 0 {
            tile_rows[0].place = verdict;
        }
        if workgroupUniformLoad(&tile_rows[0].place) == 1 {
            return;
        }
    }

    for (var row = thread; row < TILE_M; row += THREADS) {
        var unscaling = row_terms(first_index + row);
        unscaling.scale = select(unscaling.norm, 1, params.is_cosine == 1) / (MAGNITUDE * MAGNITUDE);
        tile_rows[row] = unscaling;
    }

    let own_vector = thread / UNITS;
    let own_unit = thread % UNITS;
    var a_starts: array<u32, FETCHES_A>;
    var a_scales: array<f32, FETCHES_A>;
    var next_a: array<vec4<f32>, FETCHES_A>;
    var next_b: array<vec4<f16>, FETCHES_B>;
    for (var i = 0u; i < FETCHES_A; i++) {
        let row = row_at(first_index + own_vector + i * VECTORS_PER_FETCH);
        a_starts[i] = row * units;
        let scale = MAGNITUDE * select(1 / norms[row], norms[row], params.is_cosine == 1);
        a_scales[i] = select(0, scale, norms[row] > 0);
        next_a[i] = a[a_starts[i] + min(own_unit, units - 1)];
    }
    for (var i = 0u; i < FETCHES_B; i++) {
        next_b[i] = b[min(first_query + own_vector + i * VECTORS_PER_FETCH, params.n - 1) * units + min(own_unit, units - 1)];
    }

    let own_row = subgroup / SUBGROUPS_N * 32;
    let own_query = subgroup % SUBGROUPS_N * 64;
    var upper = Strip();
    var lower = Strip();
    for (var first_unit = 0u; first_unit < units; first_unit += UNITS) {
        // Past the end of the vectors, the queries' zeros cancel whatever the rows repeat.
        let is_within = first_unit + own_unit < units;
        let next_unit = min(first_unit + UNITS + own_unit, units - 1);
        workgroupBarrier();
        for (var i = 0u; i < FETCHES_A; i++) {
            a_stage[(own_vector + i * VECTORS_PER_FETCH) * PITCH + own_unit] = vec4<f16>(next_a[i] * a_scales[i]);
            next_a[i] = a[a_starts[i] + next_unit];
        }
        for (var i = 0u; i < FETCHES_B; i++) {
            let query = own_vector + i * VECTORS_PER_FETCH;
            b_stage[query * PITCH + own_unit] = select(vec4<f16>(), next_b[i], is_within);
            next_b[i] = b[min(first_query + query, params.n - 1) * units + next_unit];
        }
        workgroupBarrier();

        let b_at = own_query * PITCH;
        let b0 = coopLoad<Queries>(&b_stage[b_at], PITCH);
        let b1 = coopLoad<Queries>(&b_stage[b_at + 16 * PITCH], PITCH);
        let b2 = coopLoad<Queries>(&b_stage[b_at + 32 * PITCH], PITCH);
        let b3 = coopLoad<Queries>(&b_stage[b_at + 48 * PITCH], PITCH);
        multiply(&upper, own_row * PITCH, b0, b1, b2, b3);
        multiply(&lower, (own_row + 16) * PITCH, b0, b1, b2, b3);
    }

    let query = first_query + own_query + lane % 16;
    screen_strip(&upper, subgroup, lane, own_row, query);
    screen_strip(&lower, subgroup, lane, own_row + 16, query);
}
