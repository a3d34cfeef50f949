// Sums of the products of f32 values cannot overflow or underflow in f64.

fn in_range(row: u32, sums: vec3<Wide>) -> Wide {
    return from_sums(sums);
}
