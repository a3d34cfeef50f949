// One round of peeling. The device decides what a round does, so the host can queue many without waiting.
//
// The host defines THREADS, LANES and STEERS. When that is true, one thread takes what has joined the
// queue as the frontier, or goes to the next level if nothing has. When it is false, all threads peel
// the frontier, or look for the nodes of the new level.

struct Params {
    first_group: u32,
    nodes: u32,
    // In the whole dispatch.
    threads: u32,
}

struct State {
    // Of the queue.
    len: atomic<u32>,
    // No node that is left has a lower degree.
    next_level: atomic<u32>,
    level: u32,
    // The frontier's place in the queue.
    begin: u32,
    end: u32,
}

var<immediate> params: Params;

@group(0) @binding(0) var<storage, read_write> state: State;
// Each node joins once, when its degree is final.
@group(0) @binding(1) var<storage, read_write> queue: array<u32>;
@group(0) @binding(2) var<storage, read_write> degrees: array<atomic<u32>>;
@group(0) @binding(3) var<storage, read> offsets: array<u32>;
@group(0) @binding(4) var<storage, read> neighbours: array<u32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let thread = (params.first_group + workgroup.x) * THREADS + local;
    if STEERS {
        if thread == 0 {
            steer();
        }
    } else if state.begin < state.end {
        peel(thread);
    } else if state.end < params.nodes {
        seek(thread);
    }
}

fn steer() {
    state.begin = state.end;
    state.end = atomicLoad(&state.len);
    if state.begin == state.end {
        state.level = atomicExchange(&state.next_level, 0xffffffffu);
    } else {
        atomicStore(&state.next_level, state.level + 1);
    }
}

fn seek(thread: u32) {
    let level = state.level;
    var least = 0xffffffffu;
    for (var node = thread; node < params.nodes; node += params.threads) {
        let degree = atomicLoad(&degrees[node]);
        if degree == level {
            queue[atomicAdd(&state.len, 1u)] = node;
        } else if degree > level {
            least = min(least, degree);
        }
    }
    if least < atomicLoad(&state.next_level) {
        atomicMin(&state.next_level, least);
    }
}

// The smaller the frontier, the more threads share each node. Hubs are peeled last, a few at a time.
fn peel(thread: u32) {
    let level = state.level;
    let end = state.end;
    let lanes = max(LANES, params.threads / (end - state.begin));
    let teams = params.threads / lanes;
    if thread / lanes >= teams {
        return;
    }
    for (var at = state.begin + thread / lanes; at < end; at += teams) {
        let node = queue[at];
        for (var edge = offsets[node] + thread % lanes; edge < offsets[node + 1]; edge += lanes) {
            let other = neighbours[edge];
            if atomicLoad(&degrees[other]) > level {
                let before = atomicSub(&degrees[other], 1u);
                if before == level + 1 {
                    queue[atomicAdd(&state.len, 1u)] = other;
                } else if before <= level {
                    atomicAdd(&degrees[other], 1u);
                }
            }
        }
    }
}
