// Reads the inverted lists of one part. A workgroup takes one list for one query, and a thread takes an entry.
//
// A query has k slots, each with the lowest ceiling among the rows that hash to it. Those are k different rows,
// so the highest slot is a limit. It falls as the lists are read, and whatever passes it on the way is a hit.
//
// The host defines THREADS.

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

fn product(entry: u32, query: u32) -> f32 {
    var sum = 0i;
    var unit: vec4<u32>;
    for (var at = 0u; at < params.units; at++) {
        unit = codes[entry * params.units + at];
        let own = 2 * (query * params.units + at);
        sum += 128 * dot16(unit, queries[own]) + dot16(unit, queries[own + 1]);
    }
    return f32(sum) * (bitcast<f32>(unit.w) / QUERY_UNIT);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let probe = probes[params.first_group + workgroup.x];
    let end = min(starts[probe.list + 1], params.entries);
    var limit = limit_of(probe.query);
    for (var entry = min(starts[probe.list], end) + thread; entry < end; entry += THREADS) {
        let row = rows[entry];
        if !passes(row) {
            continue;
        }
        let key = probe.base + terms[entry].x - probe.gain * product(entry, probe.query);
        let slack = probe.gain * terms[entry].y;
        if ordered(key - slack) > limit {
            continue;
        }
        let slot = (((row + params.part) * 0x9e3779b9u) >> 16) % params.k;
        atomicMin(&slots[probe.query * params.k + slot], ordered(key + slack));
        limit = limit_of(probe.query);
        if ordered(key - slack) <= limit && params.capacity > 0 {
            let at = atomicAdd(&hits.count, 1u);
            if at < params.capacity {
                hits.list[at] = Hit(probe.query, key - slack, key + slack, params.part, row);
            }
        }
    }
}
