// Helpers for the element-wise functions of function.rs.
//
// The host defines Real, and Wide: f64 where a function needs it. Params has `one`, which is 1.

const INFINITY_BITS = 0x7f800000u;

// Shaders may assume that no float is NaN or infinite, so both are found by their bits.
fn is_nan(x: Real) -> bool {
    return (bitcast<u32>(f32(x)) & 0x7fffffffu) > INFINITY_BITS;
}

// An f64 past the range of f32 counts as infinite.
fn is_finite(x: Real) -> bool {
    return (bitcast<u32>(f32(x)) & 0x7fffffffu) < INFINITY_BITS;
}

// Neither may be a constant expression.
fn infinity() -> Real {
    return Real(bitcast<f32>(INFINITY_BITS * params.one));
}

fn nan() -> Real {
    return Real(bitcast<f32>(0x7fc00000u * params.one));
}

// The factor keeps the compiler from doing the operation in f32 after all.
fn widened(x: Real) -> Wide {
    return Wide(x) * Wide(params.one);
}

// The built-in errs by a fixed amount near 1, where the logarithm is small.
fn logarithm(x: Real) -> Real {
    let z = (x - 1) / (x + 1);
    let s = z * z;
    let series = 2 * z * (1 + s * (1.0 / 3 + s * (1.0 / 5 + s * (1.0 / 7 + s * (1.0 / 9 + s / 11)))));
    let finite = select(Real(log(f32(x))), series, x > 0.6 && x < 1.6);
    return select(select(select(x, finite, is_finite(x)), -infinity(), x == 0), nan(), x < 0 || is_nan(x));
}

// The built-in may overflow for a large x, and loses the digits of a small one.
fn hyperbolic_tangent(x: Real) -> Real {
    let s = x * x;
    let series = x * (1 - s * (1.0 / 3 - s * (2.0 / 15 - s * (17.0 / 315 - s * (62.0 / 2835 - s * (1382.0 / 155925))))));
    let far = sign(x) * (1 - 2 / (Real(exp(f32(2 * min(abs(x), 20)))) + 1));
    return select(select(far, series, abs(x) < 0.35), x, is_nan(x));
}

// The built-in is undefined unless x is positive.
fn raised(x: Real, p: Real) -> Real {
    let magnitude = Real(exp(f32(p * logarithm(abs(x)))));
    let is_whole = p == trunc(p);
    let is_odd = is_whole && is_finite(p) && p != 2 * trunc(p / 2);
    let is_negative = bitcast<i32>(f32(x)) < 0;
    let with_sign = select(magnitude, -magnitude, is_odd && is_negative);
    let general = select(with_sign, nan(), x < 0 && is_finite(x) && !is_whole);
    let is_one = (p == 0 && !is_nan(p)) || (abs(x) == 1 && !is_nan(x) && (x > 0 || (!is_finite(p) && !is_nan(p))));
    return select(select(general, x * x, p == 2 && !is_nan(p)), Real(1), is_one);
}
