// What BFS and SSSP share: the list of nodes to expand, the list being filled, and the edges.
//
// The host defines THREADS, and LANES, the number of threads that share one node's edges.

struct Params {
    first_group: u32,
    // The number of teams or threads that have a node.
    count: u32,
    // Counted from 1.
    step: u32,
    // Of each node's edges, this dispatch takes up to `most_edges` from `first_edge`.
    first_edge: u32,
    most_edges: u32,
}

// Its order varies, and no result depends on it.
struct NextList {
    len: atomic<u32>,
    nodes: array<u32>,
}

struct List {
    len: u32,
    nodes: array<u32>,
}

var<immediate> params: Params;

@group(0) @binding(0) var<storage, read_write> next: NextList;
// For each node, the step in which it last joined the list.
@group(0) @binding(1) var<storage, read_write> steps: array<atomic<u32>>;
@group(0) @binding(3) var<storage, read> frontier: List;
@group(0) @binding(4) var<storage, read> offsets: array<u32>;
@group(0) @binding(5) var<storage, read> neighbours: array<u32>;

// Where they begin and end.
fn edges_of(node: u32) -> vec2<u32> {
    let begin = offsets[node] + params.first_edge;
    return vec2(begin, min(begin + params.most_edges, offsets[node + 1]));
}

fn enlist(node: u32) {
    next.nodes[atomicAdd(&next.len, 1u)] = node;
}
