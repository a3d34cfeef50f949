//! The element-wise functions. One entry here gives SQL a function, its page in the manual, a
//! vectorised loop on the CPU, its code in generated shaders and its derivative.
//!
//! On either side of zero, each function that SQL sees must only rise or only fall in each argument. Interval
//! arithmetic relies on that to find its bounds at the corners.

use std::ops::{Add, Div, Mul, Neg, Sub};

use super::element::{Element, FloatType};
use super::random::hashed;
use super::simd::vectorised;

pub(crate) const FUNCTIONS_WGSL: &str = include_str!("functions.wgsl");

/// How a shader's result compares with the CPU's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnGpu {
    /// The same.
    Exact,
    /// The same, on a device that divides f64 exactly. An f32 is widened for it.
    ThroughF64,
    /// Computed in f64 to about 13 digits, which is exact for f32 and too few for f64.
    Approximate,
}

/// The values of one argument.
#[derive(Debug, Clone, Copy)]
pub enum Operand<'a, T> {
    /// One for each result.
    Each(&'a [T]),
    /// The same for all results.
    All(T),
}

/// What derivatives are written in: values whose arithmetic adds nodes to a program.
pub(crate) trait Symbol:
    Copy
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
{
    fn call(self, function: Function, second: Self) -> Self;

    /// A constant of the same type.
    fn number(self, value: f64) -> Self;

    fn one(self) -> Self {
        self.number(1.0)
    }

    /// 1 where it is greater than `other`, and otherwise 0.
    fn above(self, other: Self) -> Self {
        other.call(Function::Less, self)
    }

    /// The slope of the greater of it and `other`. As in PyTorch, a tie is shared.
    fn lead(self, other: Self) -> Self {
        (self.one() + self.above(other) - other.above(self)) * self.number(0.5)
    }
}

macro_rules! functions {
    ($(
        #[doc = $about:literal]
        $Variant:ident $name:literal ($($parameter:ident),+) = $rust:expr,
        $on_gpu:ident $wgsl:literal,
        |$result:ident| [$($slope:expr),*];
    )*) => {
        /// A function of one or two numbers.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        pub enum Function {
            $(#[doc = $about] $Variant,)*
        }

        impl Function {
            /// Every function that SQL sees.
            pub const ALL: &[Self] = [$(Self::$Variant),*].split_at(Self::Gate as usize).0;

            /// What SQL calls it. An operator has its symbol.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$Variant => $name),* }
            }

            /// A sentence for the manual.
            pub const fn about(self) -> &'static str {
                match self { $(Self::$Variant => $about.trim_ascii()),* }
            }

            /// The names of its parameters, as [`about`](Self::about) has them.
            pub const fn parameters(self) -> &'static [&'static str] {
                match self { $(Self::$Variant => &[$(stringify!($parameter)),+]),* }
            }

            /// An expression over its parameters, which may call the helpers of `functions.wgsl`.
            pub fn wgsl(self) -> (&'static str, OnGpu) {
                match self { $(Self::$Variant => ($wgsl, OnGpu::$on_gpu)),* }
            }

            /// Whether it has a derivative.
            pub const fn is_differentiable(self) -> bool {
                match self { $(Self::$Variant => !<[&str]>::is_empty(&[$(stringify!($slope)),*])),* }
            }

            /// Its derivative by each parameter, if it has one.
            #[allow(unused_variables, reason = "few derivatives need both the operands and the result")]
            pub(crate) fn slopes<S: Symbol>(self, operands: [S; 2], result: S) -> Vec<S> {
                match self {
                    $(Self::$Variant => {
                        let ([$($parameter,)+ ..], $result) = (operands, result);
                        vec![$($slope),*]
                    })*
                }
            }

            /// Its value. A function of one argument ignores the second.
            #[inline(always)]
            pub fn at<T: Element>(self, first: T, second: T) -> T {
                match self {
                    $(Self::$Variant => {
                        let [$($parameter,)+ ..] = [first, second];
                        $rust
                    })*
                }
            }

            /// Fills `out` with its values. Every NaN gets the same bits.
            pub fn apply<T: Element>(self, a: Operand<'_, T>, b: Operand<'_, T>, out: &mut [T]) {
                // A constant in each arm gives each function a loop without branches.
                match self {
                    $(Self::$Variant => fill(a, b, out, |a, b| Self::$Variant.at(a, b))),*
                }
            }
        }
    };
}

functions! {
    /// The sum.
    Add "+" (a, b) = a + b,
        Exact "a + b",
        |y| [y.one(), y.one()];

    /// The difference.
    Subtract "-" (a, b) = a - b,
        Exact "a - b",
        |y| [y.one(), y.number(-1.0)];

    /// The product.
    Multiply "*" (a, b) = a * b,
        Exact "a * b",
        |y| [b, a];

    /// The quotient.
    Divide "/" (a, b) = a / b,
        ThroughF64 "Real(widened(a) / widened(b))",
        |y| [y.one() / b, -y / b];

    /// x with the other sign.
    Negate "-" (x) = -x,
        Exact "-x",
        |y| [y.number(-1.0)];

    /// x without its sign.
    Abs "abs" (x) = x.abs(),
        Exact "abs(x)",
        |y| [x.above(x.number(0.0)) - x.number(0.0).above(x)];

    /// The square root, or NaN for a negative x.
    Sqrt "sqrt" (x) = x.sqrt(),
        ThroughF64 "select(Real(sqrt(widened(x))), nan(), x < 0)",
        |y| [y.number(0.5) / y];

    /// e to the power of x.
    Exp "exp" (x) = T::rounded(exponential::<T>(x.widened())),
        Approximate "select(Real(exponential(widened(x))), x, is_nan(x))",
        |y| [y];

    /// The natural logarithm: minus infinity for 0, and NaN for a negative x.
    Ln "ln" (x) = T::rounded(x.widened().ln()),
        Approximate "Real(logarithm(x))",
        |y| [y.one() / x];

    /// The hyperbolic tangent.
    Tanh "tanh" (x) = T::rounded(hyperbolic_tangent::<T>(x.widened())),
        Approximate "hyperbolic_tangent(x)",
        |y| [y.one() - y * y];

    /// 1 / (1 + exp(-x)).
    Sigmoid "sigmoid" (x) = T::rounded(1.0 / (1.0 + exponential::<T>(-x.widened()))),
        Approximate "select(Real(1 / (1 + exponential(widened(-x)))), x, is_nan(x))",
        |y| [y * (y.one() - y)];

    /// x, or 0 if it is negative.
    Relu "relu" (x) = if x < T::zero() { T::zero() } else { x.canonical() },
        Exact "select(x, Real(), x <= 0 && !is_nan(x))",
        |y| [y.above(y.number(0.0))];

    /// x to the power of p.
    Power "power" (x, p) = if p == T::rounded(2.0) { x * x } else { T::rounded(x.widened().powf(p.widened())) },
        Approximate "raised(x, p)",
        |y| [p.call(Self::Gate, x.call(Self::Power, p - p.one())), y.call(Self::Gate, x.call(Self::Ln, x))];

    /// The nearest whole number. Halves go away from zero.
    Round "round" (x) = x.round(),
        Exact "select(trunc(x), trunc(x) + sign(x), abs(x - trunc(x)) >= 0.5 && is_finite(x))",
        |y| [];

    /// The greater, or NaN if either is.
    Maximum "maximum" (a, b) = if (b > a) | b.is_nan() { b } else { a },
        Exact "select(a, b, (b > a && !is_nan(a)) || is_nan(b))",
        |y| [a.lead(b), b.lead(a)];

    /// The lesser, or NaN if either is.
    Minimum "minimum" (a, b) = if (b < a) | b.is_nan() { b } else { a },
        Exact "select(a, b, (b < a && !is_nan(a)) || is_nan(b))",
        |y| [b.lead(a), a.lead(b)];

    // SQL has no name for the functions from here on.

    /// The product, which is 0 wherever a is, even opposite a NaN.
    Gate "?" (a, b) = if a.is_zero() { T::zero() } else { a * b },
        Exact "select(a * b, Real(), a == 0 && !is_nan(a))",
        |y| [b, a];
    /// 1 or 0. As in SQL, NaN is above every number.
    Less "<" (a, b) = if (a < b) | (b.is_nan() & !a.is_nan()) { T::one() } else { T::zero() },
        Exact "select(Real(), Real(1), (a < b || is_nan(b)) && !is_nan(a))",
        |y| [];
    /// 1 or 0.
    Equal "=" (a, b) = if a == b { T::one() } else { T::zero() },
        Exact "select(Real(), Real(1), a == b && !is_nan(a) && !is_nan(b))",
        |y| [];
    /// A whole number below 2²⁴ that looks random, from two whole numbers.
    Hash "#" (a, b) = T::rounded(f64::from(hashed(a.widened() as u32, b.widened() as u32) >> 8)),
        Exact "Real(hashed(u32(f32(a)), u32(f32(b))) >> 8)",
        |y| [];
}

/// With enough digits for `T`. For f32 it has no branch, and so becomes vector instructions.
#[inline(always)]
fn exponential<T: Element>(x: f64) -> f64 {
    if T::FLOAT_TYPE == FloatType::F64 {
        return x.exp();
    }
    let x = x.clamp(-120.0, 120.0);
    let shifted = x * std::f64::consts::LOG2_E + SHIFT;
    let rest = x - (shifted - SHIFT) * std::f64::consts::LN_2;
    let mut series = 1.0;
    for reciprocal in [11.0, 10.0, 9.0, 8.0, 7.0, 6.0, 5.0, 4.0, 3.0, 2.0, 1.0].map(f64::recip) {
        series = 1.0 + series * (rest * reciprocal);
    }
    series * power_of_two(shifted)
}

/// For f64, to within its last two bits. Unlike the system's, it becomes vector instructions.
#[inline(always)]
pub(crate) fn quick_exp(x: f64) -> f64 {
    /// A product with the first part of ln 2 is exact.
    const LN_2: [f64; 2] = [0.693_147_180_369_123_8, 1.908_214_929_270_587_7e-10];
    const FACTORIALS: [f64; 14] = {
        let (mut all, mut at) = ([1.0; 14], 1);
        while at < all.len() {
            (all[at], at) = (all[at - 1] * at as f64, at + 1);
        }
        all
    };
    let x = x.clamp(-750.0, 750.0);
    let doublings = (x * std::f64::consts::LOG2_E + SHIFT) - SHIFT;
    let rest = (x - doublings * LN_2[0]) - doublings * LN_2[1];
    let mut series = FACTORIALS[13].recip();
    for at in (0..13).rev() {
        series = series * rest + FACTORIALS[at].recip();
    }
    // In two steps, as the result may be subnormal.
    let half = doublings * 0.5 + SHIFT;
    series * power_of_two(half) * power_of_two(doublings - (half - SHIFT) + SHIFT)
}

/// Adding it leaves the nearest whole number in the lowest bits.
const SHIFT: f64 = 1.5 * (1u64 << 52) as f64;

/// For an exponent that has had [`SHIFT`] added.
#[inline(always)]
fn power_of_two(shifted: f64) -> f64 {
    f64::from_bits(shifted.to_bits().wrapping_add(1023) << 52)
}

#[inline(always)]
fn hyperbolic_tangent<T: Element>(x: f64) -> f64 {
    if T::FLOAT_TYPE == FloatType::F64 {
        return x.tanh();
    }
    let (square, grown) = (x * x, exponential::<T>(2.0 * x));
    let series = x * (1.0 - square * (1.0 / 3.0 - square * (2.0 / 15.0)));
    if x.abs() < 0.01 { series } else { (grown - 1.0) / (grown + 1.0) }
}

fn fill<T: Element>(
    a: Operand<'_, T>,
    b: Operand<'_, T>,
    out: &mut [T],
    function: impl Fn(T, T) -> T,
) {
    use Operand::{All, Each};
    let at = |a, b| Some(function(a, b)).filter(|value| !value.is_nan()).unwrap_or(T::nan());
    vectorised(
        #[inline(always)]
        || match (a, b) {
            (Each(a), Each(b)) => {
                out.iter_mut().zip(a).zip(b).for_each(|((slot, &a), &b)| *slot = at(a, b))
            }
            (Each(a), All(b)) => out.iter_mut().zip(a).for_each(|(slot, &a)| *slot = at(a, b)),
            (All(a), Each(b)) => out.iter_mut().zip(b).for_each(|(slot, &b)| *slot = at(a, b)),
            (All(a), All(b)) => out.fill(at(a, b)),
        },
    );
}
