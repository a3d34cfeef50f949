// One level of a breadth-first search. A node's step is its level, or UNREACHED.
//
// The host defines PULLS. If it is false, the frontier pushes along its outgoing edges. If it is
// true, every unreached node looks through its incoming edges, and stops at the first in the frontier.

const UNREACHED = 0xffffffffu;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = params.first_group + workgroup.x;
    if PULLS {
        pull(group * THREADS + thread);
    } else {
        push(group * (THREADS / LANES) + thread / LANES, thread % LANES);
    }
}

fn push(index: u32, lane: u32) {
    if index >= params.count {
        return;
    }
    let edges = edges_of(frontier.nodes[index]);
    for (var edge = edges.x + lane; edge < edges.y; edge += LANES) {
        let other = neighbours[edge];
        if atomicLoad(&steps[other]) == UNREACHED && atomicMin(&steps[other], params.step) == UNREACHED {
            enlist(other);
        }
    }
}

fn pull(node: u32) {
    if node >= params.count || atomicLoad(&steps[node]) != UNREACHED {
        return;
    }
    let edges = edges_of(node);
    for (var edge = edges.x; edge < edges.y; edge++) {
        if atomicLoad(&steps[neighbours[edge]]) == params.step - 1 {
            atomicStore(&steps[node], params.step);
            enlist(node);
            return;
        }
    }
}
