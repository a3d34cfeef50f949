// What Brandes's algorithm does between its sparse products, which turn `sent` into `received`.
// Each matrix has a row for each node, and a column for each of WIDTH sources.
//
// The host defines Real, THREADS, WIDTH and PASS, which is one of the four below.

const START = 0u;
const FORWARD = 1u;
const BACKWARD = 2u;
const FOLD = 3u;

const UNREACHED = 0xffffffffu;

struct Params {
    first_group: u32,
    nodes: u32,
    // At the start, which sources. Later, the level, and the first level that is empty.
    at: u32,
    end: u32,
}

var<immediate> params: Params;

@group(0) @binding(0) var<storage, read_write> has_grown: atomic<u32>;
@group(0) @binding(1) var<storage, read_write> levels: array<u32>;
// The number of shortest paths from the source.
@group(0) @binding(2) var<storage, read_write> paths: array<Real>;
// The dependencies of all batches so far.
@group(0) @binding(3) var<storage, read_write> sums: array<Real>;
@group(0) @binding(4) var<storage, read_write> sent: array<Real>;
@group(0) @binding(5) var<storage, read> received: array<Real>;
@group(0) @binding(6) var<storage, read> sources: array<u32>;

fn start(cell: u32) -> Real {
    let source = params.at + cell % WIDTH;
    let is_source = source < params.end && sources[source] == cell / WIDTH;
    levels[cell] = select(UNREACHED, 0, is_source);
    return select(Real(0), Real(1), is_source);
}

fn forward(cell: u32) -> Real {
    if levels[cell] != UNREACHED || received[cell] == 0 {
        return 0;
    }
    if atomicLoad(&has_grown) == 0 {
        atomicStore(&has_grown, 1u);
    }
    levels[cell] = params.at;
    paths[cell] = received[cell];
    return received[cell];
}

fn backward(cell: u32) -> Real {
    if levels[cell] != params.at {
        return 0;
    }
    let dependency = select(Real(0), paths[cell] * received[cell], params.at + 1 < params.end);
    sums[cell] += dependency;
    return (1 + dependency) / paths[cell];
}

fn fold(node: u32) -> Real {
    var sum = Real(0);
    for (var column = 0u; column < WIDTH; column++) {
        sum += sums[node * WIDTH + column];
    }
    return sum;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let cell = (params.first_group + workgroup.x) * THREADS + thread;
    if cell >= params.nodes * select(WIDTH, 1, PASS == FOLD) {
        return;
    }
    if PASS == START {
        sent[cell] = start(cell);
    } else if PASS == FORWARD {
        sent[cell] = forward(cell);
    } else if PASS == BACKWARD {
        sent[cell] = backward(cell);
    } else {
        sent[cell] = fold(cell);
    }
}
