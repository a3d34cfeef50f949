// As scan.wgsl, over 8-bit codes.
//
// The host also defines THREADS and LANES. Unit is a vec4<u32>.

var<workgroup> shares: array<i32, THREADS>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = params.first_group + workgroup.x;
    let query = group % params.n;
    let index = group / params.n * (THREADS / LANES) + thread / LANES;
    let units = (params.k + 4 + 15) / 16;
    let start = row_at(index) * units;
    // These loads are under way while the sum is computed.
    let row = row_terms(index);
    let scale = bitcast<f32>(a[start + units - 1].w) / QUERY_UNIT;

    var share = 0i;
    for (var unit = thread % LANES; unit < units; unit += LANES) {
        let codes = a[start + unit];
        let at = 2 * (query * units + unit);
        share += 128 * dot16(codes, b[at]) + dot16(codes, b[at + 1]);
    }
    shares[thread] = share;
    workgroupBarrier();

    if thread % LANES == 0 {
        var sum = 0i;
        for (var lane = 0u; lane < LANES; lane++) {
            sum += shares[thread + lane];
        }
        screen(row, query, terms[query], f32(sum) * scale);
    }
}
