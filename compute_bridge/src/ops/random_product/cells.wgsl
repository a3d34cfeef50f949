// The cells of a random matrix, as matrix.rs makes them. The host defines Real, THREADS and MOST_CELLS.

struct Params {
    first_group: u32,
    rows: u32,
    columns: u32,
    width: u32,
    seed: u32,
    block_bits: u32,
    one: u32,
    low: f32,
    high: f32,
    span: f32,
    // The blocks of a gather, or the first row of a scatter and the rows of each of its slices.
    first: u32,
    count: u32,
}

var<immediate> params: Params;

@group(0) @binding(0) var<storage, read_write> out: array<Real>;
@group(0) @binding(1) var<storage, read> x: array<Real>;
@group(0) @binding(2) var<storage, read> rows: array<u32>;
@group(0) @binding(3) var<storage, read> thresholds: array<u32>;

struct Block {
    key: u32,
    rounds: vec3<u32>,
    first_column: u32,
    cells: u32,
}

fn block_at(row: u32, block: u32) -> Block {
    let key = hashed(hashed(params.seed, row), block + params.seed);
    let draw = max(hashed(key, 0), 1);
    var cells = 0u;
    for (var step = (MOST_CELLS + 1) / 2; step > 0; step /= 2) {
        cells += select(0, step, thresholds[cells + step - 1] < draw);
    }
    return Block(key, vec3(hashed(key, 1), hashed(key, 2), hashed(key, 3)), block << params.block_bits, cells);
}

fn stirred(place: u32, key: u32) -> u32 {
    let moved = (place * (key | 1) + ((key << 16) | (key >> 16))) & ((1u << params.block_bits) - 1);
    return moved ^ (moved >> ((params.block_bits + 1) / 2));
}

// In the last block it may lie past the matrix.
fn column_of(block: Block, cell: u32) -> u32 {
    return block.first_column | stirred(stirred(stirred(cell, block.rounds.x), block.rounds.y), block.rounds.z);
}

// The last factor has the product rounded before it is added, as on the CPU.
fn value_of(block: Block, cell: u32) -> Real {
    let share = f32(hashed(block.key, cell + 4) >> 8) * 0x1p-24f;
    return Real(min(params.low + (params.span * share) * f32(params.one), params.high));
}
