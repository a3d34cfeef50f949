// Reads the inverted lists of one part. A workgroup takes one list for a TEAM of queries, and a thread takes an entry.
//
// A query has k slots, each with the lowest ceiling among the rows that hash to it. Those are k different rows,
// so the highest slot is a limit. It falls as the lists are read, and whatever passes it on the way is a hit.
//
// The host defines THREADS and TEAM.

struct Params {
    first_group: u32,
    k: u32,
    // The 16-byte units of a row.
    units: u32,
    part: u32,
    entries: u32,
    // 0 lets every row pass.
    filter_words: u32,
    // 0 only lowers the limits.
    capacity: u32,
}

// An entry's key is `base`, plus its own term, less `gain` times its product with the query.
// A gain of 0 only fills up a team.
struct Probe {
    query: u32,
    list: u32,
    base: f32,
    gain: f32,
}

// Mirrors `Hit` in gpu.rs.
struct Hit {
    query: u32,
    floor: f32,
    ceiling: f32,
    part: u32,
    row: u32,
}

struct Hits {
    @size(20) count: atomic<u32>,
    list: array<Hit>,
}

var<immediate> params: Params;

@group(0) @binding(0) var<storage, read_write> hits: Hits;
@group(0) @binding(1) var<storage, read_write> slots: array<atomic<u32>>;
@group(0) @binding(2) var<storage, read> probes: array<Probe>;
@group(0) @binding(3) var<storage, read> queries: array<vec4<u32>>;
@group(0) @binding(4) var<storage, read> starts: array<u32>;
@group(0) @binding(5) var<storage, read> rows: array<u32>;
@group(0) @binding(6) var<storage, read> codes: array<vec4<u32>>;
@group(0) @binding(7) var<storage, read> terms: array<vec2<f32>>;
@group(0) @binding(8) var<storage, read> passing: array<u32>;

// Integers in the order of the floats.
fn ordered(key: f32) -> u32 {
    let bits = bitcast<u32>(key);
    return select(bits | 0x80000000u, ~bits, key < 0);
}

fn limit_of(query: u32) -> u32 {
    var limit = 0u;
    for (var slot = 0u; slot < params.k; slot++) {
        limit = max(limit, atomicLoad(&slots[query * params.k + slot]));
    }
    return limit;
}

fn passes(row: u32) -> bool {
    if row / 32 < params.filter_words {
        return ((passing[row / 32] >> (row % 32)) & 1) == 1;
    }
    return params.filter_words == 0;
}

fn offer(probe: Probe, row: u32, floor: f32, ceiling: f32) {
    let slot = (((row + params.part) * 0x9e3779b9u) >> 16) % params.k;
    atomicMin(&slots[probe.query * params.k + slot], ordered(ceiling));
    if params.capacity > 0 && ordered(floor) <= limit_of(probe.query) {
        let at = atomicAdd(&hits.count, 1u);
        if at < params.capacity {
            hits.list[at] = Hit(probe.query, floor, ceiling, params.part, row);
        }
    }
}

var<workgroup> team: array<Probe, TEAM>;
// As they were when the workgroup began.
var<workgroup> limits: array<u32, TEAM>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    if thread < TEAM {
        team[thread] = probes[(params.first_group + workgroup.x) * TEAM + thread];
        limits[thread] = limit_of(team[thread].query);
    }
    workgroupBarrier();

    let end = min(starts[team[0].list + 1], params.entries);
    for (var entry = min(starts[team[0].list], end) + thread; entry < end; entry += THREADS) {
        let row = rows[entry];
        if !passes(row) {
            continue;
        }
        var sums = array<i32, TEAM>();
        var next = codes[entry * params.units];
        for (var at = 0u; at < params.units; at++) {
            let unit = next;
            next = codes[entry * params.units + min(at + 1, params.units - 1)];
            for (var member = 0u; member < TEAM; member++) {
                let own = 2 * (team[member].query * params.units + at);
                sums[member] += 128 * dot16(unit, queries[own]) + dot16(unit, queries[own + 1]);
            }
        }
        let scale = bitcast<f32>(next.w) / QUERY_UNIT;
        for (var member = 0u; member < TEAM; member++) {
            let probe = team[member];
            let key = probe.base + terms[entry].x - probe.gain * (f32(sums[member]) * scale);
            let slack = probe.gain * terms[entry].y;
            if probe.gain > 0 && ordered(key - slack) <= limits[member] {
                offer(probe, row, key - slack, key + slack);
            }
        }
    }
}
