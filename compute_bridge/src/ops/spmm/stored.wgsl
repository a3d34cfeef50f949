// The operand of reduce.wgsl, where it lies in memory.

@group(0) @binding(4) var<storage, read> x: array<Pack>;

fn operand(row: u32, pack: u32) -> Pack {
    return x[row * params.packs + pack];
}
