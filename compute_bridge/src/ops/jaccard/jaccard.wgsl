// Each source's K likest sources, among those that share a destination with it which is no hub.
//
// A workgroup walks to each destination and back twice. The first walk counts overlaps. In the second,
// the thread that comes to a count first takes it, and keeps its K best. Then the threads merge those.
//
// The host defines THREADS, K, and LANES, the number of threads that share one destination.

struct Params {
    first_group: u32,
    nodes: u32,
    // The sources of this dispatch.
    begin: u32,
    end: u32,
    workgroups: u32,
    // Destinations are ordered by their number of sources, and then by node. Hubs start at this one.
    hub_sources: u32,
    hub: u32,
}

struct Source {
    // A bit for each hub that it leads to.
    hubs: vec2<u32>,
    size: u32,
    first_slot: u32,
}

// One with no overlap stands for none.
struct Candidate {
    node: u32,
    overlap: u32,
    either: u32,
}

const NOBODY = Candidate(0, 0, 1);

var<immediate> params: Params;

// Another source, and the overlap.
@group(0) @binding(0) var<storage, read_write> slots: array<vec2<u32>>;
// A row for each workgroup, which is all zeros between two sources.
@group(0) @binding(1) var<storage, read_write> overlaps: array<atomic<u32>>;
@group(0) @binding(2) var<storage, read> sources: array<Source>;
@group(0) @binding(3) var<storage, read> forth_offsets: array<u32>;
@group(0) @binding(4) var<storage, read> forth: array<u32>;
@group(0) @binding(5) var<storage, read> back_offsets: array<u32>;
@group(0) @binding(6) var<storage, read> back: array<u32>;

var<workgroup> offers: array<Candidate, THREADS>;
// In order, with room for one that drops out.
var<private> best: array<Candidate, K + 1>;

// The high and the low half of a product of numbers below 2³¹.
fn wide_product(a: u32, b: u32) -> vec2<u32> {
    let low = (a & 0xffff) * (b & 0xffff);
    let middle = (a >> 16) * (b & 0xffff) + (a & 0xffff) * (b >> 16) + (low >> 16);
    return vec2((a >> 16) * (b >> 16) + (middle >> 16), a * b);
}

fn is_liker(a: Candidate, b: Candidate) -> bool {
    let left = wide_product(a.overlap, b.either);
    let right = wide_product(b.overlap, a.either);
    if left.x != right.x {
        return left.x > right.x;
    }
    return left.y > right.y || (left.y == right.y && a.node < b.node);
}

fn keep(own: Source, other: u32, walks: u32) {
    let source = sources[other];
    let hubs = countOneBits(own.hubs & source.hubs);
    let overlap = walks + hubs.x + hubs.y;
    let candidate = Candidate(other, overlap, own.size + source.size - overlap);
    var place = K;
    for (; place > 0 && is_liker(candidate, best[place - 1]); place--) {
        best[place] = best[place - 1];
    }
    best[place] = candidate;
}

fn walk(node: u32, row: u32, thread: u32, takes: bool) {
    let own = sources[node];
    for (var edge = forth_offsets[node] + thread / LANES; edge < forth_offsets[node + 1]; edge += THREADS / LANES) {
        let list = vec2(back_offsets[forth[edge]], back_offsets[forth[edge] + 1]);
        let end = select(list.y, 0, list.y - list.x + u32(forth[edge] >= params.hub) > params.hub_sources);
        for (var at = list.x + thread % LANES; at < end; at += LANES) {
            let other = back[at];
            if !takes {
                atomicAdd(&overlaps[row + other], 1u);
                continue;
            }
            let walks = atomicExchange(&overlaps[row + other], 0u);
            if walks > 0 && other != node {
                keep(own, other, walks);
            }
        }
    }
}

fn likest_of_workgroup(thread: u32, offer: Candidate) -> Candidate {
    workgroupBarrier();
    offers[thread] = offer;
    for (var half = THREADS / 2; half > 0; half /= 2) {
        workgroupBarrier();
        if thread < half && is_liker(offers[thread + half], offers[thread]) {
            offers[thread] = offers[thread + half];
        }
    }
    workgroupBarrier();
    return offers[0];
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = params.first_group + workgroup.x;
    for (var node = params.begin + group; node < params.end; node += params.workgroups) {
        for (var place = 0u; place < K; place++) {
            best[place] = NOBODY;
        }
        storageBarrier();
        walk(node, group * params.nodes, thread, false);
        storageBarrier();
        walk(node, group * params.nodes, thread, true);

        var next = 0u;
        for (var slot = sources[node].first_slot; slot < sources[node + 1].first_slot; slot++) {
            let winner = likest_of_workgroup(thread, best[next]);
            next += u32(winner.node == best[next].node);
            if thread == 0 {
                slots[slot] = vec2(winner.node, winner.overlap);
            }
        }
    }
}
