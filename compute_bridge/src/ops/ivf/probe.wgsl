// Reads the inverted lists of one part. A thread takes an entry, and every `slices`th of the queries that probe its list.
// A list has few rows in one part, so a workgroup for each list would leave most threads idle.
//
// A query has k slots, each with the lowest ceiling among the rows that hash to it. Those are k different rows,
// so the highest slot is a limit. It falls as the lists are read, and whatever passes it on the way is a hit.
//
// The host defines THREADS; UNITS, the 16-byte units of a row; and HELD, how many of those a thread keeps in registers.

struct Params {
    first_group: u32,
    k: u32,
    lists: u32,
    slices: u32,
    part: u32,
    entries: u32,
    // 0 lets every row pass.
    filter_words: u32,
    // 0 only lowers the limits.
    capacity: u32,
    queries: u32,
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
// The limit of each query, and then their slots.
@group(0) @binding(1) var<storage, read_write> slots: array<atomic<u32>>;
@group(0) @binding(2) var<storage, read> probes: array<Probe>;
// Where the probes of each list start.
@group(0) @binding(3) var<storage, read> first_probes: array<u32>;
@group(0) @binding(4) var<storage, read> queries: array<vec4<u32>>;
@group(0) @binding(5) var<storage, read> starts: array<u32>;
@group(0) @binding(6) var<storage, read> rows: array<u32>;
@group(0) @binding(7) var<storage, read> codes: array<vec4<u32>>;
@group(0) @binding(8) var<storage, read> terms: array<vec2<f32>>;
@group(0) @binding(9) var<storage, read> passing: array<u32>;

// Integers in the order of the floats.
fn ordered(key: f32) -> u32 {
    let bits = bitcast<u32>(key);
    return select(bits | 0x80000000u, ~bits, key < 0);
}

fn passes(row: u32) -> bool {
    if row / 32 < params.filter_words {
        return ((passing[row / 32] >> (row % 32)) & 1) == 1;
    }
    return params.filter_words == 0;
}

fn offer(query: u32, row: u32, floor: f32, ceiling: f32) {
    let first = params.queries + query * params.k;
    atomicMin(&slots[first + (((row + params.part) * 0x9e3779b9u) >> 16) % params.k], ordered(ceiling));
    var limit = 0u;
    for (var slot = first; slot < first + params.k; slot++) {
        limit = max(limit, atomicLoad(&slots[slot]));
    }
    atomicMin(&slots[query], limit);
    if params.capacity > 0 && ordered(floor) <= limit {
        let at = atomicAdd(&hits.count, 1u);
        if at < params.capacity {
            hits.list[at] = Hit(query, floor, ceiling, params.part, row);
        }
    }
}

fn list_of(entry: u32) -> u32 {
    var list = 0u;
    for (var step = 1u << firstLeadingBit(params.lists); step > 0; step /= 2) {
        if list + step < params.lists && starts[list + step] <= entry {
            list += step;
        }
    }
    return list;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = params.first_group + workgroup.x;
    let entry = group / params.slices * THREADS + thread;
    if entry >= params.entries {
        return;
    }
    let list = list_of(entry);
    let first = first_probes[list] + group % params.slices;
    let end = first_probes[list + 1];
    if first >= end || !passes(rows[entry]) {
        return;
    }
    var held: array<vec4<u32>, HELD>;
    for (var at = 0u; at < HELD; at++) {
        held[at] = codes[entry * UNITS + at];
    }
    let scale = bitcast<f32>(codes[entry * UNITS + UNITS - 1].w) / QUERY_UNIT;
    let own = terms[entry];
    for (var number = first; number < end; number += params.slices) {
        let probe = probes[number];
        let limit = atomicLoad(&slots[probe.query]);
        let query = 2 * probe.query * UNITS;
        var sums = vec2<i32>();
        for (var at = 0u; at < HELD; at++) {
            sums += vec2(dot16(held[at], queries[query + 2 * at]), dot16(held[at], queries[query + 2 * at + 1]));
        }
        for (var at = HELD; at < UNITS; at++) {
            let unit = codes[entry * UNITS + at];
            sums += vec2(dot16(unit, queries[query + 2 * at]), dot16(unit, queries[query + 2 * at + 1]));
        }
        let key = probe.base + own.x - probe.gain * (f32(128 * sums.x + sums.y) * scale);
        let slack = probe.gain * own.y;
        if ordered(key - slack) <= limit {
            offer(probe.query, rows[entry], key - slack, key + slack);
        }
    }
}
