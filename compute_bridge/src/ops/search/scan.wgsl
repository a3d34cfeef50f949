// Screens rows against one query at the speed of memory: LANES neighbouring threads read one row.
//
// The host also defines THREADS, LANES, and UNIT_LEN, the number of values in a Unit.

var<workgroup> shares: array<Real, THREADS>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    // Neighbouring workgroups take the same rows for each query, and so find them in the cache.
    let group = params.first_group + workgroup.x;
    let query = group % params.n;
    let index = group / params.n * (THREADS / LANES) + thread / LANES;
    let units = params.k / UNIT_LEN;
    let row = row_at(index);

    var share = Unit();
    for (var unit = thread % LANES; unit < units; unit += LANES) {
        let x = a[row * units + unit];
        let y = b[query * units + unit];
        share = select(fma(x, y, share), share + abs(x - y), L1);
    }
    // A scalar fills all four places.
    let spread = vec4<Real>(share);
    shares[thread] = select(spread.x, spread.x + spread.y + spread.z + spread.w, UNIT_LEN == 4);
    workgroupBarrier();

    if thread % LANES == 0 {
        var sum = Real();
        for (var lane = 0u; lane < LANES; lane++) {
            sum += shares[thread + lane];
        }
        screen(row_terms(index), query, terms[query], sum);
    }
}
