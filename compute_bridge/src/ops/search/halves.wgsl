// Scales queries of norm 1, and rounds them to f16 for matrices.wgsl. The host defines THREADS and MAGNITUDE_LOG2.

struct Params {
    first_group: u32,
    len: u32,
}

var<immediate> params: Params;
@group(0) @binding(0) var<storage, read_write> halves: array<u32>;
@group(0) @binding(1) var<storage, read> values: array<vec2<f32>>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let at = (params.first_group + workgroup.x) * THREADS + thread;
    if at < params.len {
        halves[at] = pack2x16float(values[at] * f32(1u << MAGNITUDE_LOG2));
    }
}
