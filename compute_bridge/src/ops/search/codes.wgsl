// Products of 8-bit codes. codes.rs has the layouts of a row and of a query.

const QUERY_UNIT = 128.0 * 127.0;

fn dot16(x: vec4<u32>, y: vec4<u32>) -> i32 {
    return dot4I8Packed(x.x, y.x) + dot4I8Packed(x.y, y.y) + dot4I8Packed(x.z, y.z) + dot4I8Packed(x.w, y.w);
}
