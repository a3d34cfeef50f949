// The last dispatch of every pass. See receipts.rs.

struct Params {
    slot: u32,
    token: u32,
}

var<immediate> params: Params;

@group(0) @binding(0) var<storage, read_write> slots: array<u32>;

@compute @workgroup_size(1)
fn main() {
    slots[params.slot] = params.token;
}
