// An inner product for each pair of rows. LANES neighbouring threads share a pair.
//
// The host defines Real, in which they compute, Stored, THREADS and LANES.

struct Params {
    first_group: u32,
    pairs: u32,
    width: u32,
}

var<immediate> params: Params;

@group(0) @binding(0) var<storage, read_write> products: array<Real>;
@group(0) @binding(1) var<storage, read> a: array<Stored>;
@group(0) @binding(2) var<storage, read> b: array<Stored>;
@group(0) @binding(3) var<storage, read> rows_of_a: array<u32>;
@group(0) @binding(4) var<storage, read> rows_of_b: array<u32>;

var<workgroup> shares: array<Real, THREADS>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let pair = (params.first_group + workgroup.x) * (THREADS / LANES) + thread / LANES;
    let within = min(pair, params.pairs - 1);
    let starts = vec2(rows_of_a[within], rows_of_b[within]) * params.width;
    var share = Real(0);
    for (var column = thread % LANES; column < params.width; column += LANES) {
        share += Real(a[starts.x + column]) * Real(b[starts.y + column]);
    }
    shares[thread] = share;
    workgroupBarrier();
    if thread % LANES == 0 && pair < params.pairs {
        for (var lane = 1u; lane < LANES; lane++) {
            share += shares[thread + lane];
        }
        products[pair] = share;
    }
}
