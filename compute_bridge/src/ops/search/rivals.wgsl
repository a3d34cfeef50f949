// Screens again, in the column's own precision, the pairs that a coarse screen has left in contested cells.
// LANES neighbouring threads take one pair. The coarse screen's `Found` is bound as `query_labels`.
//
// The host also defines THREADS, LANES and WORKGROUPS. Unit is a vec4.

const TEAMS = THREADS / LANES;

var<workgroup> shares: array<Real, THREADS>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let rivals = query_labels[0];
    if rivals > params.capacity {
        atomicStore(&found.rivals, rivals);
        return;
    }
    let entries = params.seats + rivals;
    let units = params.k / 4;
    let is_leader = thread % LANES == 0;
    for (var first = (params.first_group + workgroup.x) * TEAMS; first < entries; first += WORKGROUPS * TEAMS) {
        let at = first + thread / LANES;
        let word = select(0, query_labels[1 + min(at, entries - 1)], at < entries);
        let is_contested = word != 0 && (word >= CONTESTED || at >= params.seats);
        let number = (word & ~CONTESTED) - 1;
        let query = number % params.n;

        var share = Unit();
        if is_contested {
            let row = row_at(number / params.n);
            for (var unit = thread % LANES; unit < units; unit += LANES) {
                share = fma(a[row * units + unit], b[query * units + unit], share);
            }
        }
        shares[thread] = share.x + share.y + share.z + share.w;
        workgroupBarrier();

        if is_leader && is_contested {
            var sum = Real();
            for (var lane = 0u; lane < LANES; lane++) {
                sum += shares[thread + lane];
            }
            screen(row_terms(number / params.n), query, terms[query], sum);
        } else if is_leader && word != 0 {
            atomicStore(&found.words[at], word);
        }
        workgroupBarrier();
    }
}
