// For each task, reduces the rows of x that a run of CSR entries names into one row of out.
//
// The host defines Real; Pack, which is Real or a vector of it, and Single and Bits, its f32 and u32
// likenesses; Total and Totals, in which terms are combined; Output; REDUCE; WEIGHTED; INDIRECT, which
// is false when entry i names row i; THREADS; TEAM.
// `operand(row, pack)` reads x: it is that of stored.wgsl, or generated from a formula.
// A team of threads shares one pack of one task: its members take entries in turn and are then
// folded in a fixed tree, so the bits never vary.

const SUM = 0u;
const MEAN = 1u;
const MIN = 2u;
const MAX = 3u;

// Mirrors `Task` in schedule.rs.
struct Task {
    begin: u32,
    end: u32,
    row: u32,
    divisor: u32,
}

// Tasks hold positions in the whole problem; the bindings start at `first_entry` and `first_row`.
struct Params {
    first_group: u32,
    tasks: u32,
    packs: u32,
    // All tasks take this many packs before any takes the next, so that more of x is found in the cache.
    block: u32,
    first_entry: u32,
    first_row: u32,
    one: u32,
}

var<immediate> params: Params;

@group(0) @binding(0) var<storage, read_write> out: array<Output>;
@group(0) @binding(1) var<storage, read> tasks: array<Task>;
@group(0) @binding(2) var<storage, read> columns: array<u32>;
@group(0) @binding(3) var<storage, read> weights: array<Real>;

var<workgroup> partials: array<Totals, THREADS>;

fn term(entry: u32, pack: u32) -> Totals {
    var row = entry;
    if INDIRECT {
        row = columns[entry];
    }
    let value = operand(row, pack);
    if WEIGHTED {
        return Totals(weights[entry] * value);
    }
    return Totals(value);
}

fn combine(kept: Totals, next: Totals) -> Totals {
    if REDUCE <= MEAN {
        return kept + next;
    }
    // Shaders may assume that no float is NaN, so NaN is found by its bits.
    let better = select(next > kept, next < kept, REDUCE == MIN);
    let winner = select(select(kept, next, better), kept, magnitude_bits(kept) > Bits(GREATEST_BITS));
    return select(winner, next, magnitude_bits(next) > Bits(GREATEST_BITS));
}

const GREATEST_BITS = 0x7f800000u;

fn magnitude_bits(value: Totals) -> Bits {
    return bitcast<Bits>(Single(value)) & Bits(0x7fffffffu);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let member = thread % TEAM;
    let team = (params.first_group + workgroup.x) * (THREADS / TEAM) + thread / TEAM;
    let first_pack = team / (params.tasks * params.block) * params.block;
    let index = select(params.tasks, team / params.block % params.tasks, first_pack < params.packs);
    let pack = first_pack + team % params.block;

    // Teams past the last task get an empty one, because every thread must reach the barriers.
    var task = Task(params.first_entry, params.first_entry, 0, 1);
    if index < params.tasks {
        task = tasks[index];
    }
    let begin = task.begin - params.first_entry;
    let end = task.end - params.first_entry;

    var total = Totals();
    var entry = begin + member;
    if (REDUCE == MIN || REDUCE == MAX) && begin < end {
        total = term(begin, pack);
    }
    // Four loads in flight hide the latency of gathering rows.
    for (; entry + 3 * TEAM < end; entry += 4 * TEAM) {
        let first = term(entry, pack);
        let second = term(entry + TEAM, pack);
        let third = term(entry + 2 * TEAM, pack);
        let fourth = term(entry + 3 * TEAM, pack);
        total = combine(combine(combine(combine(total, first), second), third), fourth);
    }
    // The last three are in flight together too. Past the end, they repeat the first and are not used.
    if entry < end {
        let has_second = entry + TEAM < end;
        let has_third = entry + 2 * TEAM < end;
        let first = term(entry, pack);
        let second = term(select(entry, entry + TEAM, has_second), pack);
        let third = term(select(entry, entry + 2 * TEAM, has_third), pack);
        total = combine(total, first);
        total = select(total, combine(total, second), has_second);
        total = select(total, combine(total, third), has_third);
    }

    for (var half = TEAM / 2; half > 0; half /= 2) {
        if member >= half && member < 2 * half {
            partials[thread] = total;
        }
        workgroupBarrier();
        if member < half {
            total = combine(total, partials[thread + half]);
        }
    }

    if member == 0 && index < params.tasks {
        if REDUCE == MEAN {
            total /= Totals(Total(task.divisor));
        }
        out[(task.row - params.first_row) * params.packs + pack] = Output(total);
    }
}
