// Each element of a fused formula, one for each thread.
//
// The host defines Real, THREADS and WIDTH, and generates `first(row, column)` with the bindings that it reads.

struct Params {
    first_group: u32,
    rows: u32,
    one: u32,
}

var<immediate> params: Params;

@group(0) @binding(0) var<storage, read_write> out: array<Real>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let position = (params.first_group + workgroup.x) * THREADS + thread;
    if position < params.rows * WIDTH {
        out[position] = first(position / WIDTH, position % WIDTH);
    }
}
