// Each thread adds up the pairs of one query with a slice of the items. Its workgroup widens a few
// items at a time into memory that they all read.
//
// The host defines Real, Stored, THREADS, LANES, WIDTH, QUADS, SUMS, ITEM_TERMS, QUERY_TERMS, METRIC
// and HAS_EXACT_PRODUCTS. It generates `add_pair(query, item, distance)`, which adds to `sums`.

const L1 = 0u;
const L2 = 1u;
const NORM_OF_DIFFERENCE = 2u;
const INNER_PRODUCT = 3u;
const COSINE = 4u;

// The columns that fill all lanes. As on the CPU, the rest come first in a sum.
const SHARED_WIDTH = WIDTH / LANES * LANES;

struct Params {
    first_group: u32,
    one: u32,
    queries: u32,
    items: u32,
    // The items from here on are cut into slices, and each fills its own layer of the partial sums.
    first_item: u32,
    slice_len: u32,
}

var<immediate> params: Params;

@group(0) @binding(0) var<storage, read_write> partials: array<Real>;
@group(0) @binding(1) var<storage, read> items: array<Stored>;
// These are stored by columns. After a side's terms come its squared norms.
@group(0) @binding(2) var<storage, read> item_terms: array<Real>;
@group(0) @binding(3) var<storage, read> queries: array<Real>;
@group(0) @binding(4) var<storage, read> query_terms: array<Real>;

// For each four items, their values in each column.
var<workgroup> staged: array<vec4<Real>, QUADS * WIDTH>;
var<private> sums: array<Real, SUMS>;

fn item_term(item: u32, term: u32) -> Real {
    return item_terms[term * params.items + item];
}

fn query_term(query: u32, term: u32) -> Real {
    return query_terms[term * params.queries + query];
}

// The factor has a product rounded before it is added, as on the CPU.
fn terms(query: u32, quad: u32, column: u32) -> vec4<Real> {
    let x = staged[quad * WIDTH + column];
    let y = queries[column * params.queries + query];
    var difference = x - y;
    if METRIC == NORM_OF_DIFFERENCE {
        difference = vec4<Real>(vec4<Stored>(difference));
    }
    switch METRIC {
        case L1: { return abs(difference); }
        case L2, NORM_OF_DIFFERENCE: { return difference * difference * Real(params.one); }
        default: { return select(x * y * Real(params.one), x * y, HAS_EXACT_PRODUCTS); }
    }
}

fn raw_sums(query: u32, quad: u32) -> vec4<Real> {
    var totals = vec4<Real>();
    for (var column = SHARED_WIDTH; column < WIDTH; column++) {
        totals += terms(query, quad, column);
    }
    for (var lane = 0u; lane < min(LANES, SHARED_WIDTH); lane++) {
        var own = vec4<Real>();
        for (var column = lane; column < SHARED_WIDTH; column += LANES) {
            own += terms(query, quad, column);
        }
        totals += own * Real(params.one);
    }
    return totals;
}

fn add_item(query: u32, item: u32, end: u32, raw: Real) {
    if item >= end {
        return;
    }
    var distance = raw;
    if METRIC == L2 || METRIC == NORM_OF_DIFFERENCE {
        distance = sqrt(raw);
    } else if METRIC == COSINE {
        let squares = item_term(item, ITEM_TERMS) * query_term(query, QUERY_TERMS);
        distance = clamp(1 - raw / (sqrt(squares) * Real(params.one)), 0.0, 2.0);
    }
    add_pair(query, item, distance);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = params.first_group + workgroup.x;
    let teams = (params.queries + THREADS - 1) / THREADS;
    let slice = group / teams;
    let own_query = group % teams * THREADS + thread;
    // Threads past the end repeat the last query, because every thread must reach the barriers.
    let query = min(own_query, params.queries - 1);
    let begin = params.first_item + slice * params.slice_len;
    let end = min(begin + params.slice_len, params.items);

    for (var first = begin; first < end; first += 4 * QUADS) {
        for (var slot = thread; slot < QUADS * WIDTH; slot += THREADS) {
            let rows = min(first + slot / WIDTH * 4 + vec4(0u, 1u, 2u, 3u), vec4(end - 1));
            let at = rows * WIDTH + slot % WIDTH;
            staged[slot] = vec4<Real>(vec4(items[at.x], items[at.y], items[at.z], items[at.w]));
        }
        workgroupBarrier();
        for (var quad = 0u; quad < QUADS; quad++) {
            let raw = raw_sums(query, quad);
            add_item(query, first + 4 * quad, end, raw.x);
            add_item(query, first + 4 * quad + 1, end, raw.y);
            add_item(query, first + 4 * quad + 2, end, raw.z);
            add_item(query, first + 4 * quad + 3, end, raw.w);
        }
        workgroupBarrier();
    }
    for (var at = 0u; at < SUMS && own_query < params.queries; at++) {
        partials[(slice * params.queries + query) * SUMS + at] = sums[at];
    }
}
