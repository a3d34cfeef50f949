// Bounds one element-wise function, as `Interval::apply` does. hook.rs fills in the capitalised words.

fn value_NAME(PARAMETERS) -> Real {
    return noted(VALUE);
}

fn along_NAME(a: Real, b: Interval) -> Interval {
    return hull(Interval(value_NAME(a, b.x)), Interval(value_NAME(a, b.y)));
}

fn bound_NAME(a: Interval, b: Interval) -> Interval {
    var bounds = hull(along_NAME(a.x, b), along_NAME(a.y, b));
    if has_zero(a) | has_zero(b) {
        let a_zero = clamp(0, a.x, a.y);
        let b_zero = Interval(clamp(0, b.x, b.y));
        bounds = hull(hull(bounds, along_NAME(a_zero, b)), along_NAME(a_zero, b_zero));
        bounds = hull(bounds, hull(along_NAME(a.x, b_zero), along_NAME(a.y, b_zero)));
    }
    if IS_POWER && a.x < 0 && b.x != b.y {
        noted(UNBOUNDED);
    }
    return widen(bounds, MARGIN);
}
