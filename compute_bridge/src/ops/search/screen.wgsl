// What every search shader is given, and how it reports a pair. bounds.rs explains floors.
//
// The host defines Real, Unit and L1.

struct Params {
    first_group: u32,
    // The numbers of rows in the stripe and of queries, and the length of a vector.
    m: u32,
    n: u32,
    k: u32,
    // The stripe takes `run` places in every `pitch`, from `first`.
    first: u32,
    run: u32,
    pitch: u32,
    first_row: u32,
    capacity: u32,
    // These are 0 or 1. They are read outside the inner loops, and spare compiling a shader for each.
    is_cosine: u32,
    is_listed: u32,
    is_labelled: u32,
}

// The first n entries count each query's hits, and each query's list of `capacity` follows them.
struct Entry {
    // The count, or a hit's row.
    word: atomic<u32>,
    place: u32,
    @size(8) floor: Real,
}

var<immediate> params: Params;

@group(0) @binding(0) var<storage, read_write> entries: array<Entry>;
// The rows, and the queries.
@group(0) @binding(1) var<storage, read> a: array<Unit>;
@group(0) @binding(2) var<storage, read> b: array<Unit>;
// For the cosine, their reciprocals. Its floors and slacks have no term in the norm.
@group(0) @binding(3) var<storage, read> norms: array<Real>;
@group(0) @binding(4) var<storage, read> listed_rows: array<u32>;
// Each query's gain, curve, slope and limit.
@group(0) @binding(5) var<storage, read> terms: array<vec4<Real>>;
@group(0) @binding(6) var<storage, read> labels: array<u32>;
@group(0) @binding(7) var<storage, read> query_labels: array<u32>;

// Past the end of the stripe, its last place.
fn place_at(index: u32) -> u32 {
    let within = min(index, params.m - 1);
    return params.first + within / params.run * params.pitch + within % params.run;
}

fn row_in(place: u32) -> u32 {
    if params.is_listed == 1 {
        return listed_rows[place] - params.first_row;
    }
    return place;
}

fn row_at(index: u32) -> u32 {
    return row_in(place_at(index));
}

// A row's share of a floor. A negative norm means that it has none.
struct RowTerms {
    scale: Real,
    norm: Real,
    place: u32,
}

fn row_terms(index: u32) -> RowTerms {
    let norm = norms[row_at(index)];
    if index >= params.m || norm < 0 || (params.is_cosine == 1 && norm == 0) {
        return RowTerms(0, -1, 0);
    }
    return RowTerms(select(Real(1), norm, params.is_cosine == 1), norm, place_at(index));
}

fn screen(row: RowTerms, query: u32, query_terms: vec4<Real>, sum: Real) {
    let floor = query_terms.x * (row.scale * sum) + row.norm * (query_terms.y * row.norm - query_terms.z);
    if (floor <= query_terms.w) & (row.norm >= 0) & (query < params.n) {
        report(query, row.place, floor);
    }
}

fn report(query: u32, place: u32, floor: Real) {
    if params.is_labelled == 1 && labels[place] == query_labels[query] {
        return;
    }
    let slot = atomicAdd(&entries[query].word, 1u);
    if slot < params.capacity {
        let at = params.n + query * params.capacity + slot;
        atomicStore(&entries[at].word, row_in(place));
        entries[at].place = place;
        entries[at].floor = floor;
    }
}
