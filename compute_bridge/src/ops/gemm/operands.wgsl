// What every GEMM shader is given.

// Distances in elements: to the next matrix of the batch, the next line, and the next k.
struct Strides {
    product: u32,
    line: u32,
    k: u32,
}

struct Params {
    first_group: u32,
    products: u32,
    m: u32,
    n: u32,
    k: u32,
    // k is cut into slices of this depth. Each slice of each product fills its own layer of c.
    slice_depth: u32,
    a: Strides,
    b: Strides,
}

var<immediate> params: Params;

@group(0) @binding(0) var<storage, read_write> c: array<Real>;
@group(0) @binding(1) var<storage, read> a: array<Real>;
@group(0) @binding(2) var<storage, read> b: array<Real>;
