// Zeroes `len` words. The host defines THREADS.

struct Params {
    first_group: u32,
    len: u32,
}

var<immediate> params: Params;

@group(0) @binding(0) var<storage, read_write> words: array<u32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let at = (params.first_group + workgroup.x) * THREADS + thread;
    if at < params.len {
        words[at] = 0;
    }
}
