// Sums of the products of f64 values may overflow or underflow. One thread then adds the row again
// at another scale, as distance.rs does.

const SHRINK = 0x1p-530;
const GROW = 0x1p600;
const TINY = 1e-280;
const LARGEST = 1.7976931348623157e308;

fn is_bounded(x: f64) -> bool {
    return abs(x) <= LARGEST && !is_wide_nan(x);
}

fn scaled_sums(row: u32, first_scale: f64, second_scale: f64) -> vec3<f64> {
    var sums = vec3<f64>();
    for (var column = 0u; column < WIDTH; column++) {
        let x = first(row, column);
        let y = second(row, column);
        // A difference is taken first, as two large values may be close.
        let is_difference = REDUCTION == L2;
        let own = terms(select(x, x - y, is_difference) * first_scale, select(y * second_scale, 0, is_difference));
        // The factor has a product rounded before it is added. Otherwise equal terms would not cancel.
        sums += own * f64(params.one);
    }
    return sums;
}

// A power of two that brings `largest` near enough to 1 that its fourth power is in range.
fn moderating(largest: f64) -> f64 {
    var scale = f64(params.one);
    for (var step = 0; step < 5; step++) {
        scale *= select(select(f64(1), 0x1p200, largest * scale < 1e-35), 0x1p-200, largest * scale > 1e35);
    }
    return scale;
}

fn in_range(row: u32, sums: vec3<f64>) -> f64 {
    if REDUCTION == COSINE && !(min(sums.y, sums.z) > 1e-140 && max(sums.y, sums.z) < 1e140) {
        var largest = vec2<f64>();
        for (var column = 0u; column < WIDTH; column++) {
            largest = max(largest, abs(vec2(first(row, column), second(row, column))));
        }
        return from_sums(scaled_sums(row, moderating(largest.x), moderating(largest.y)));
    }
    let multiplies = REDUCTION == NORM || REDUCTION == L2 || REDUCTION == INNER_PRODUCT;
    if !multiplies || (is_bounded(sums.x) && abs(sums.x) >= TINY) {
        return from_sums(sums);
    }
    let scale = select(f64(SHRINK), GROW, is_bounded(sums.x)) * f64(params.one);
    let rescaled = from_sums(scaled_sums(row, scale, scale));
    if REDUCTION != INNER_PRODUCT {
        return rescaled / scale;
    }
    // The branch keeps the compiler from squaring the scale, which would overflow.
    var halfway = rescaled;
    if is_bounded(rescaled) {
        halfway /= scale;
    }
    return select(sums.x, halfway / scale, is_bounded(rescaled));
}
