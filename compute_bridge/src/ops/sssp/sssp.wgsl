// One round of shortest paths, as two passes over the frontier: the nodes known to be improvable.
//
// The host defines Real, WEIGHTED and PULLS. When that is true, each node takes the least that its
// incoming edges offer from the settled distances. When it is false, the node settles that distance,
// and enlists the neighbours that it can improve. So no distance is read while it is being written.

// Two for each node: the settled distance, and the latest.
@group(0) @binding(2) var<storage, read_write> distances: array<Real>;
@group(0) @binding(6) var<storage, read> weights: array<Real>;

var<workgroup> offers: array<Real, THREADS>;

fn weight(edge: u32) -> Real {
    if WEIGHTED {
        return weights[edge];
    }
    return 1;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let index = (params.first_group + workgroup.x) * (THREADS / LANES) + thread / LANES;
    let has_node = index < params.count;
    let node = frontier.nodes[min(index, params.count - 1)];
    let window = edges_of(node);
    let edges = vec2(window.x + thread % LANES, select(0, window.y, has_node));
    let leads = has_node && thread % LANES == 0;

    if PULLS {
        var least = distances[2 * node + 1];
        for (var edge = edges.x; edge < edges.y; edge += LANES) {
            least = min(least, distances[2 * neighbours[edge]] + weight(edge));
        }
        offers[thread] = least;
        workgroupBarrier();
        if leads {
            for (var lane = 1u; lane < LANES; lane++) {
                least = min(least, offers[thread + lane]);
            }
            distances[2 * node + 1] = least;
        }
    } else {
        let own = distances[2 * node + 1];
        if leads {
            distances[2 * node] = own;
        }
        for (var edge = edges.x; edge < edges.y; edge += LANES) {
            let other = neighbours[edge];
            if own + weight(edge) < distances[2 * other + 1] && atomicExchange(&steps[other], params.step) != params.step {
                enlist(other);
            }
        }
    }
}
