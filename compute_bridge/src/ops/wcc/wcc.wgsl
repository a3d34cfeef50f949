// One round of connected components. Each node has a parent in its component, no larger than itself.
//
// The host defines THREADS, LANES and HOOKS. When that is true, the larger parent at each edge is hung
// under the smaller. When it is false, each node jumps towards its root, which is why a long path
// takes few rounds. Parents only fall, so the end is the same in any order.

const JUMPS = 32u;

struct Params {
    first_group: u32,
    nodes: u32,
    // Of each node's edges, this dispatch takes up to `most_edges` from `first_edge`.
    first_edge: u32,
    most_edges: u32,
}

var<immediate> params: Params;

@group(0) @binding(0) var<storage, read_write> has_changed: atomic<u32>;
@group(0) @binding(1) var<storage, read_write> parents: array<atomic<u32>>;
@group(0) @binding(2) var<storage, read> offsets: array<u32>;
@group(0) @binding(3) var<storage, read> neighbours: array<u32>;

fn lower(node: u32, parent: u32) {
    if parent < atomicLoad(&parents[node]) {
        atomicMin(&parents[node], parent);
    }
    atomicStore(&has_changed, 1u);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let lanes = select(1, LANES, HOOKS);
    let node = (params.first_group + workgroup.x) * (THREADS / lanes) + thread / lanes;
    if node >= params.nodes {
        return;
    }
    let own = atomicLoad(&parents[node]);
    if HOOKS {
        let begin = offsets[node] + params.first_edge;
        let end = min(begin + params.most_edges, offsets[node + 1]);
        for (var edge = begin + thread % LANES; edge < end; edge += LANES) {
            let other = atomicLoad(&parents[neighbours[edge]]);
            if other != own {
                lower(max(own, other), min(own, other));
            }
        }
        return;
    }
    var ancestor = own;
    for (var jump = 0u; jump < JUMPS; jump++) {
        let parent = atomicLoad(&parents[ancestor]);
        if parent == ancestor {
            break;
        }
        ancestor = parent;
    }
    if ancestor != own {
        lower(node, ancestor);
    }
}
