// Bounds the sum of each group's best distances, from the limits that cells.wgsl has left. A thread takes one group.
//
// leaders.rs has the host's version, which adds in f64 and so has narrower margins. The host defines THREADS.

struct Params {
    first_group: u32,
    groups: u32,
    queries: u32,
    is_descending: u32,
    is_l2: u32,
}

var<immediate> params: Params;

// As cells.wgsl has it, with two seats for each group. They get the bounds.
struct Found {
    rivals: u32,
    words: array<u32>,
}

@group(0) @binding(0) var<storage, read_write> found: Found;
// For each query, how far a limit can lie above the best key.
@group(0) @binding(1) var<storage, read> spreads: array<f32>;

const LARGEST = 1e30f;
const UNBOUNDED = 3e38f;
const SIGN = 0x80000000u;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = (params.first_group + workgroup.x) * THREADS + thread;
    if group >= params.groups {
        return;
    }
    var sum = vec2<f32>();
    var size = 0f;
    var is_bounded = true;
    for (var query = 0u; query < params.queries; query++) {
        let merit = found.words[2 * params.groups + group * params.queries + query];
        let ceiling = bitcast<f32>(select(SIGN - merit, merit, merit > SIGN));
        let magnitude = abs(ceiling) + spreads[query];
        is_bounded &= (merit != 0) & (magnitude < LARGEST);

        // This covers the rounding of the limit and of the spread, and subnormals that were flushed to zero.
        let rounding = 0x1p-19 * magnitude + 1e-30;
        let keys = vec2(ceiling - spreads[query] - rounding, ceiling + rounding);
        var best = select(keys, -keys.yx, params.is_descending == 1);
        if params.is_l2 == 1 {
            best = sqrt(max(best, vec2(0, 1e-30)));
        }
        sum += best;
        size += abs(best.x) + abs(best.y);
    }
    // Each addition may round towards zero. The further 32 cover the roots, and the exact distances.
    let margin = f32(params.queries + 32) * 0x1p-22 * size;
    let bounds = select(vec2(-UNBOUNDED, UNBOUNDED), sum + vec2(-margin, margin), is_bounded);
    found.words[2 * group] = bitcast<u32>(bounds.x);
    found.words[2 * group + 1] = bitcast<u32>(bounds.y);
}
