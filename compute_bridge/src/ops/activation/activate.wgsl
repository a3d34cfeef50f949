// out = x + bias, or its positive part. The host defines Real, THREADS, BIASED and RELU.

struct Params {
    first_group: u32,
    len: u32,
    width: u32,
    // The column of the first value.
    first_column: u32,
}

var<immediate> params: Params;

@group(0) @binding(0) var<storage, read_write> out: array<Real>;
@group(0) @binding(1) var<storage, read> x: array<Real>;
@group(0) @binding(2) var<storage, read> bias: array<Real>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let position = (params.first_group + workgroup.x) * THREADS + thread;
    if position >= params.len {
        return;
    }
    var value = x[position];
    if BIASED {
        value += bias[(params.first_column + position) % params.width];
    }
    // Shaders may assume that no float is NaN, so NaN is found by its bits.
    let is_nan = (bitcast<u32>(f32(value)) & 0x7fffffffu) > 0x7f800000u;
    if RELU && !is_nan && value < Real() {
        value = Real();
    }
    out[position] = value;
}
