// The second half of an iteration of PageRank: from what each node received, its new rank and what
// it will send along each edge.
//
// The host defines Real, THREADS and PERSONALISED, and runs THREADS workgroups. Each leaves a total for the next
// iteration, which every workgroup adds up for itself, in a fixed order.

struct Params {
    first_group: u32,
    nodes: u32,
    // Iteration 0 only gives all nodes the same rank.
    iteration: u32,
}

struct Settings {
    damping: Real,
    one_over_nodes: Real,
    tolerance: Real,
}

var<immediate> params: Params;

// The rank of nodes without outgoing edges, and the change. Iterations use its halves in turn.
@group(0) @binding(0) var<storage, read_write> totals: array<vec2<Real>>;
@group(0) @binding(1) var<storage, read_write> ranks: array<Real>;
@group(0) @binding(2) var<storage, read_write> sent: array<Real>;
@group(0) @binding(3) var<storage, read> received: array<Real>;
@group(0) @binding(4) var<storage, read> shares: array<Real>;
@group(0) @binding(5) var<storage, read> settings: Settings;
// If PERSONALISED, the chance that a walk restarts at each node.
@group(0) @binding(6) var<storage, read> restarts: array<Real>;

var<workgroup> terms: array<vec2<Real>, THREADS>;

fn sum_over_workgroup(thread: u32, term: vec2<Real>) -> vec2<Real> {
    workgroupBarrier();
    terms[thread] = term;
    for (var half = THREADS / 2; half > 0; half /= 2) {
        workgroupBarrier();
        if thread < half {
            terms[thread] += terms[thread + half];
        }
    }
    workgroupBarrier();
    return terms[0];
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = params.first_group + workgroup.x;
    let before = sum_over_workgroup(thread, totals[(params.iteration + 1) % 2 * THREADS + thread]);
    let restarting = 1 - settings.damping + settings.damping * before.x;
    // The host queues iterations ahead. Those after convergence change nothing.
    let has_converged = params.iteration > 1 && before.y < settings.tolerance;

    var total = vec2<Real>();
    for (var node = group * THREADS + thread; node < params.nodes && !has_converged; node += THREADS * THREADS) {
        var chance = settings.one_over_nodes;
        if PERSONALISED {
            chance = restarts[node];
        }
        let rank = select(restarting * chance + settings.damping * received[node], settings.one_over_nodes, params.iteration == 0);
        total += vec2(select(Real(0), rank, shares[node] == 0), abs(rank - ranks[node]));
        ranks[node] = rank;
        sent[node] = rank * shares[node];
    }
    total = sum_over_workgroup(thread, total);
    if thread == 0 {
        totals[params.iteration % 2 * THREADS + group] = total;
    }
}
