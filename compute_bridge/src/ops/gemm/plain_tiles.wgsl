// Makes tiled.wgsl compute every tile, from the operands `a` and `b` as they are stored.

fn is_wanted(first_row: u32, first_column: u32) -> bool {
    return true;
}

fn quad_of_a(line_starts: vec4<u32>, k: u32, stride: u32) -> vec4<Real> {
    let at = line_starts + k * stride;
    return vec4(a[at.x], a[at.y], a[at.z], a[at.w]);
}

fn quad_of_b(line_starts: vec4<u32>, k: u32, stride: u32) -> vec4<Real> {
    let at = line_starts + k * stride;
    return vec4(b[at.x], b[at.y], b[at.z], b[at.w]);
}
