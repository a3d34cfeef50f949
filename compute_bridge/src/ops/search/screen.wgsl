// What every search shader is given, and which pairs it reports. bounds.rs explains floors.
//
// The host defines Real, Unit, QueryUnit and L1. An ending, lists.wgsl or cells.wgsl, has binding 0, `begin_row` and `report`.

// Which pairs their labels let meet, as `LabelTest` numbers them. The other kind is those that differ.
const UNLABELLED = 0u;
const EQUAL = 1u;
const LESS = 3u;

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
    seats: u32,
    // These are read outside the inner loops, and spare compiling a shader for each.
    is_cosine: u32,
    is_listed: u32,
    labelling: u32,
    is_per_query: u32,
    is_listing: u32,
    one: u32,
}

var<immediate> params: Params;

// The rows, and the queries.
@group(0) @binding(1) var<storage, read> a: array<Unit>;
@group(0) @binding(2) var<storage, read> b: array<QueryUnit>;
// For the cosine, their reciprocals. Its floors and slacks have no term in the norm.
@group(0) @binding(3) var<storage, read> norms: array<Real>;
@group(0) @binding(4) var<storage, read> listed_rows: array<u32>;
// score.wgsl has the layout.
@group(0) @binding(5) var<storage, read> terms: array<vec4<Real>>;
@group(0) @binding(6) var<storage, read> labels: array<u32>;
@group(0) @binding(7) var<storage, read> query_labels: array<u32>;
@group(0) @binding(8) var<storage, read> item_terms: array<f32>;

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
    begin_row(place_at(index));
    return RowTerms(select(Real(1), norm, params.is_cosine == 1), norm, place_at(index));
}

fn screen(row: RowTerms, query: u32, query_terms: vec4<Real>, sum: Real) {
    let floor = query_terms.x * (row.scale * sum) + row.norm * (query_terms.y * row.norm - query_terms.z);
    if (floor <= query_terms.w) & (row.norm >= 0) & (query < params.n) {
        report(query, row, floor);
    }
}
