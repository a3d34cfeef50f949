// Fills a buffer with what is a NaN in both precisions.

struct Params {
    first_group: u32,
}

var<immediate> params: Params;

@group(0) @binding(0) var<storage, read_write> words: array<u32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let word = (params.first_group + workgroup.x) * THREADS + thread;
    if word < arrayLength(&words) {
        words[word] = 0xffffffffu;
    }
}
