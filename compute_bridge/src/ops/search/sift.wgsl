// Between two stripes: lowers each query's limit as far as its hits allow, and drops the hits that
// this rules out. After the last stripe, those that are left go to the host. A workgroup takes a query.
//
// The host defines Real and THREADS. With SCORED, the limits are on scores instead of floors.

const BEGIN = 0u;
const LAST = 2u;
const OVERFLOWED = 0x80000000u;

struct Params {
    first_group: u32,
    // The number of queries.
    n: u32,
    // 0 leaves the limits as they are.
    k: u32,
    // Of each query's list.
    capacity: u32,
    // BEGIN only empties the lists.
    step: u32,
    one: u32,
}

// Mirrors `Hit` in round.rs.
struct Hit {
    query: u32,
    place: u32,
    @size(8) floor: Real,
}

// Hits come in any order, and the host's answer does not depend on it.
struct Hits {
    @size(16) count: atomic<u32>,
    list: array<Hit>,
}

// As in lists.wgsl, where `word` is atomic.
struct Entry {
    word: u32,
    place: u32,
    @size(8) floor: Real,
}

var<immediate> params: Params;

@group(0) @binding(0) var<storage, read_write> hits: Hits;
@group(0) @binding(1) var<storage, read_write> entries: array<Entry>;
// score.wgsl has the layout.
@group(0) @binding(2) var<storage, read_write> terms: array<vec4<Real>>;
@group(0) @binding(3) var<storage, read> norms: array<Real>;
@group(0) @binding(4) var<storage, read> item_terms: array<f32>;

var<workgroup> lowest_ceilings: array<Real, THREADS>;
var<workgroup> shared_count: u32;
var<workgroup> limit: Real;
var<workgroup> kept: atomic<u32>;

// A hit's floor and ceiling, on the scale of the limit.
fn bounds_of(query: u32, entry: Entry) -> Interval {
    if SCORED {
        return score_bounds(query, entry.place, norms[entry.word], entry.floor);
    }
    return Interval(entry.floor, entry.floor + slack_of(query, norms[entry.word]));
}

// The threads' ceilings are of different rows, so the kth lowest of them is a limit.
fn tighten(thread: u32, query: u32, first: u32, count: u32) {
    var lowest = limit;
    for (var at = thread; at < count; at += THREADS) {
        lowest = min(lowest, bounds_of(query, entries[first + at]).y);
    }
    lowest_ceilings[thread] = lowest;
    workgroupBarrier();

    let rivals = select(0, min(count, THREADS), thread < count);
    var rank = 0u;
    for (var rival = 0u; rival < rivals; rival++) {
        rank += u32(lowest_ceilings[rival] < lowest || (lowest_ceilings[rival] == lowest && rival <= thread));
    }
    if rank == params.k && params.k > 0 {
        limit = lowest;
        if SCORED {
            terms[2 * params.n + query].x = lowest;
        } else {
            terms[query].w = lowest;
        }
    }
    workgroupBarrier();
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let query = params.first_group + workgroup.x;
    if thread == 0 {
        let found = select(entries[query].word, 0, params.step == BEGIN);
        if found > params.capacity {
            atomicOr(&hits.count, OVERFLOWED);
        }
        shared_count = min(found, params.capacity);
        limit = terms[query].w;
        if SCORED {
            limit = terms[2 * params.n + query].x;
        }
        atomicStore(&kept, 0u);
    }
    let count = workgroupUniformLoad(&shared_count);
    let first = params.n + query * params.capacity;
    tighten(thread, query, first, count);

    // An entry moves only to a place that has been read already.
    for (var start = 0u; start < count; start += THREADS) {
        let entry = entries[first + min(start + thread, count - 1)];
        storageBarrier();
        if start + thread < count && bounds_of(query, entry).x <= limit {
            if params.step != LAST {
                entries[first + atomicAdd(&kept, 1u)] = entry;
            } else {
                hits.list[atomicAdd(&hits.count, 1u) & ~OVERFLOWED] = Hit(query, entry.place, entry.floor);
            }
        }
    }
    workgroupBarrier();
    if thread == 0 {
        entries[query].word = atomicLoad(&kept);
    }
}
