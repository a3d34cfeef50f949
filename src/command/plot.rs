//! The roofline as SVG: FLOP/s over FLOPs per byte, both on logarithmic axes.

use std::ops::RangeInclusive;

use compute_bridge::tuning::{Contest, Roofline, Timing};

use crate::Dtype;

const SIZE: (f64, f64) = (900.0, 540.0);
const ACROSS: RangeInclusive<f64> = 80.0..=690.0;
const UP: RangeInclusive<f64> = 480.0..=30.0;

/// From the first of some powers of ten to the last.
struct Axis {
    powers: RangeInclusive<i32>,
    pixels: RangeInclusive<f64>,
}

impl Axis {
    fn over(values: impl Iterator<Item = f64> + Clone, pixels: RangeInclusive<f64>) -> Self {
        let powers = values.map(f64::log10).filter(|power| power.is_finite());
        let first = powers.clone().reduce(f64::min).unwrap_or(0.0).floor() as i32;
        let last = powers.reduce(f64::max).unwrap_or(0.0).floor() as i32 + 1;
        Self { powers: first..=last, pixels }
    }

    fn at(&self, value: f64) -> f64 {
        let (first, last) = (f64::from(*self.powers.start()), f64::from(*self.powers.end()));
        let share = ((value.log10() - first) / (last - first)).clamp(0.0, 1.0);
        (self.pixels.start() + share * (self.pixels.end() - self.pixels.start())).round()
    }

    fn ticks(&self) -> impl Iterator<Item = (f64, f64)> {
        self.powers.clone().map(|power| 10f64.powi(power)).map(|value| (value, self.at(value)))
    }
}

fn intensity(timing: &Timing) -> f64 {
    timing.flops_per_second / timing.bytes_per_second
}

/// Every text in it is gemmdb's own, so none needs escaping.
pub fn roofline(roofline: &Roofline, contests: &[Contest]) -> String {
    let points: Vec<_> =
        contests.iter().flat_map(|call| call.timings.iter().map(move |it| (call, it))).collect();
    let roofs =
        [("f32", Some(roofline.f32_flops_per_second)), ("f64", roofline.f64_flops_per_second)];
    let roofs: Vec<_> = roofs.into_iter().filter_map(|(name, rate)| Some((name, rate?))).collect();
    let rates = roofs.iter().map(|roof| roof.1);
    let bandwidth = roofline.bytes_per_second;
    let ridges = rates.clone().map(|rate| rate / bandwidth);
    let x = Axis::over(points.iter().map(|(_, it)| intensity(it)).chain(ridges), ACROSS);
    let y = Axis::over(points.iter().map(|(_, it)| it.flops_per_second).chain(rates), UP);
    let (left, right) = ACROSS.into_inner();
    let (bottom, top) = UP.into_inner();
    let (width, height) = SIZE;

    let mut svg = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13">"#
        ),
        format!(r#"<rect width="{width}" height="{height}" fill="white"/>"#),
        text((left + right) / 2.0, height - 15.0, "middle", "FLOPs per byte"),
        text(left, top - 12.0, "end", "GFLOP/s"),
    ];
    for (value, at) in x.ticks() {
        svg.push(format!(r#"<path d="M{at} {top}V{bottom}" stroke="gainsboro"/>"#));
        svg.push(text(at, bottom + 18.0, "middle", value));
    }
    for (value, at) in y.ticks() {
        svg.push(format!(r#"<path d="M{left} {at}H{right}" stroke="gainsboro"/>"#));
        svg.push(text(left - 6.0, at + 4.0, "end", value / 1e9));
    }
    let least_rate = (10f64.powi(*x.powers.start()) * bandwidth).max(10f64.powi(*y.powers.start()));
    for (name, rate) in roofs {
        let [start, ridge] =
            [least_rate, rate].map(|it| format!("{} {}", x.at(it / bandwidth), y.at(it)));
        svg.push(format!(r#"<path d="M{start}L{ridge}H{right}" fill="none" stroke="black"/>"#));
        svg.push(text(right - 4.0, y.at(rate) - 4.0, "end", name));
    }

    let mut kernels: Vec<_> = points.iter().map(|(_, timing)| timing.kernel).collect();
    kernels.sort_unstable();
    kernels.dedup();
    for (row, kernel) in (0..).zip(&kernels) {
        // The golden angle keeps neighbouring hues apart.
        let colour = format!("hsl({}, 70%, 42%)", row * 137 % 360);
        let at = top + 20.0 * f64::from(row);
        svg.push(format!(r#"<circle cx="{}" cy="{at}" r="5" fill="{colour}"/>"#, right + 25.0));
        svg.push(text(right + 36.0, at + 4.0, "start", kernel));
        for (Contest { dtype, shape, .. }, timing) in
            points.iter().filter(|it| it.1.kernel == *kernel)
        {
            svg.push(format!(
                r#"<circle cx="{}" cy="{}" r="4" stroke="{colour}" fill="{}"><title>{kernel}, {dtype}, {shape}: {:.3} ms, {:.0}% of the ceiling</title></circle>"#,
                x.at(intensity(timing)),
                y.at(timing.flops_per_second),
                if *dtype == Dtype::F32 { &colour } else { "white" },
                timing.ms,
                timing.share * 100.0,
            ));
        }
    }
    svg.push(text(right + 20.0, bottom, "start", "filled: f32, hollow: f64"));
    svg.join("\n") + "\n</svg>\n"
}

fn text(x: f64, y: f64, anchor: &str, words: impl std::fmt::Display) -> String {
    format!(r#"<text x="{x}" y="{y}" text-anchor="{anchor}">{words}</text>"#)
}
