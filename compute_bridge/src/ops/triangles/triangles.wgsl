// Counts triangles in a graph whose edges all run to a higher rank. A team takes one edge, and looks for
// each entry of the shorter of its two ends' lists in the longer.
//
// The host defines THREADS, and LANES, the threads of a team.

struct Params {
    first_group: u32,
    nodes: u32,
    // 1 if a pair with an edge in each direction counts twice, and otherwise 0.
    mutual: u32,
}

var<immediate> params: Params;

@group(0) @binding(0) var<storage, read_write> counts: array<atomic<u32>>;
@group(0) @binding(1) var<storage, read> offsets: array<u32>;
// Twice a rank, and one more if the edge runs in both directions.
@group(0) @binding(2) var<storage, read> entries: array<u32>;

fn row_of(edge: u32) -> u32 {
    var span = vec2(0, params.nodes);
    while span.y - span.x > 1 {
        let middle = (span.x + span.y) / 2;
        span = select(vec2(span.x, middle), vec2(middle, span.y), offsets[middle] <= edge);
    }
    return span.x;
}

// The last place in a list, which is not empty, whose rank is at most `rank`; or else its first.
fn place_of(rank: u32, list: vec2<u32>) -> u32 {
    var span = list;
    while span.y - span.x > 1 {
        let middle = (span.x + span.y) / 2;
        span = select(vec2(span.x, middle), vec2(middle, span.y), entries[middle] / 2 <= rank);
    }
    return span.x;
}

fn worth(entry: u32) -> u32 {
    return 1 + (entry & params.mutual);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let edge = (params.first_group + workgroup.x) * (THREADS / LANES) + thread / LANES;
    if edge >= offsets[params.nodes] {
        return;
    }
    let ends = vec2(row_of(edge), entries[edge] / 2);
    let of_first = vec2(edge + 1, offsets[ends.x + 1]);
    let of_second = vec2(offsets[ends.y], offsets[ends.y + 1]);
    let is_first_short = of_first.y - of_first.x < of_second.y - of_second.x;
    let short = select(of_second, of_first, is_first_short);
    var long = select(of_first, of_second, is_first_short);

    // Each end is credited with the edge that lies opposite it.
    var found = vec2(0u);
    for (var at = short.x + thread % LANES; at < short.y; at += LANES) {
        let third = entries[at];
        long.x = place_of(third / 2, long);
        let twin = entries[long.x];
        if twin / 2 == third / 2 {
            found += vec2(worth(third), worth(twin));
            atomicAdd(&counts[third / 2], worth(entries[edge]));
        }
    }
    if found.x > 0 {
        let credits = select(found, found.yx, is_first_short);
        atomicAdd(&counts[ends.x], credits.x);
        atomicAdd(&counts[ends.y], credits.y);
    }
}
