//! Decides from one device's readings whether its work must slow down. It has no clock of its own.

use super::Budget;
use crate::backend::device::Device;

/// A throttled device rests this many times as long as it works, and never more.
pub(super) const LONGEST_REST: f64 = 9.0;
/// Throttling starts once the device has overdrawn its budget by this many seconds' worth, and
/// ends when all of that is repaid. So the average draw is the budget, however the sensor lags.
const TOLERATED_DEBT_SECONDS: f64 = 0.05;
const MOST_CREDIT_SECONDS: f64 = 0.25;
const MOST_DEBT_SECONDS: f64 = 3.0;
/// A device that was too hot must cool by this much more before it runs freely.
const COOLING_CELSIUS: f64 = 3.0;
/// A target that is still missed after throttling for this long cannot be met.
const POWER_PATIENCE_SECONDS: f64 = 2.0;
const HEAT_PATIENCE_SECONDS: f64 = 30.0;
const WATTS_MEMORY_SECONDS: f64 = 0.3;
const REST_MEMORY_SECONDS: f64 = 3.0;

/// What each device is held to, by pacing and by the choice of device.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Targets {
    /// The highest average draw.
    pub watts: Option<f64>,
    /// The least distance from the temperature limit.
    pub headroom_celsius: Option<f64>,
}

#[derive(Debug, Default)]
pub(super) struct Governor {
    pub targets: Targets,
    /// Smoothed.
    pub watts: Option<f64>,
    headroom_celsius: Option<f64>,
    debt_joules: f64,
    power: Throttle,
    heat: Throttle,
    /// Recent seconds of each, fading.
    worked: f64,
    rested: f64,
}

#[derive(Debug, Default)]
struct Throttle {
    is_on: bool,
    /// For how long it has been on with the target still missed.
    seconds_in_vain: f64,
}

impl Throttle {
    fn update(&mut self, seconds: f64, starts: bool, stops: bool, is_missed: bool) {
        self.is_on = starts || (self.is_on && !stops);
        self.seconds_in_vain =
            if self.is_on && is_missed { self.seconds_in_vain + seconds } else { 0.0 };
    }
}

impl Governor {
    pub fn aim_at(&mut self, targets: Targets) {
        let Self { watts, headroom_celsius, .. } = *self;
        *self = Self { targets, watts, ..Self::default() };
        self.observe_heat(0.0, headroom_celsius);
    }

    /// Takes the average draw over the last `seconds`.
    pub fn observe_power(&mut self, seconds: f64, watts: Option<f64>) {
        let kept = (-seconds / WATTS_MEMORY_SECONDS).exp();
        self.watts =
            watts.map(|now| self.watts.map_or(now, |before| kept * before + (1.0 - kept) * now));
        let Some((watts, budget)) = watts.zip(self.targets.watts) else {
            (self.power, self.debt_joules) = Default::default();
            return;
        };
        let debt = self.debt_joules + (watts - budget) * seconds;
        self.debt_joules = debt.clamp(-budget * MOST_CREDIT_SECONDS, budget * MOST_DEBT_SECONDS);
        self.power.update(
            seconds,
            debt > budget * TOLERATED_DEBT_SECONDS,
            debt <= 0.0,
            self.watts > Some(budget),
        );
    }

    pub fn observe_heat(&mut self, seconds: f64, headroom_celsius: Option<f64>) {
        self.headroom_celsius = headroom_celsius;
        let spare = headroom_celsius
            .zip(self.targets.headroom_celsius)
            .map_or(f64::INFINITY, |(now, least)| now - least);
        self.heat.update(seconds, spare < 0.0, spare >= COOLING_CELSIUS, spare < 0.0);
        let kept = (-seconds / REST_MEMORY_SECONDS).exp();
        (self.worked, self.rested) = (self.worked * kept, self.rested * kept);
    }

    pub fn note_chunk(&mut self, worked: f64, rested: f64) {
        (self.worked, self.rested) = (self.worked + worked, self.rested + rested);
    }

    pub fn is_throttled(&self) -> bool {
        self.power.is_on || self.heat.is_on
    }

    /// How many times longer than usual work is expected to take.
    pub fn slowdown(&self) -> f64 {
        if self.heat.is_on || self.power.seconds_in_vain >= POWER_PATIENCE_SECONDS {
            return 1.0 + LONGEST_REST;
        }
        // The constant lets the memory of rests fade while the device is not used.
        1.0 + self.rested / (self.worked + 0.05)
    }

    pub fn budgets(&self, device: Device) -> [Budget; 2] {
        let row = |name, limit: Option<f64>, used: Option<f64>, throttle: &Throttle, patience| {
            let status = match (limit, used) {
                (None, _) => "not set",
                (_, None) => "cannot be measured: no sensor reports it",
                _ if throttle.seconds_in_vain >= patience => {
                    "cannot be met: it is missed even at the slowest throttle"
                }
                _ if throttle.is_on => "pacing",
                _ => "ok",
            };
            Budget { name, device, limit, used, peak: None, status: status.into() }
        };
        let Targets { watts, headroom_celsius } = self.targets;
        [
            row("power_budget_watts", watts, self.watts, &self.power, POWER_PATIENCE_SECONDS),
            row(
                "thermal_headroom_c",
                headroom_celsius,
                self.headroom_celsius,
                &self.heat,
                HEAT_PATIENCE_SECONDS,
            ),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn statuses(governor: &Governor) -> [String; 2] {
        governor.budgets(Device::Gpu).map(|budget| budget.status)
    }

    /// The average draw of a card between 100 and 700 W, whose sensor is a step behind.
    fn average_under(budget: f64) -> (f64, Governor) {
        let mut governor = Governor::default();
        governor.aim_at(Targets { watts: Some(budget), ..Targets::default() });
        let (mut last, mut total) = (100.0, 0.0);
        for _ in 0..200 {
            let now =
                100.0 + 600.0 / if governor.is_throttled() { 1.0 + LONGEST_REST } else { 1.0 };
            governor.observe_power(0.1, Some(std::mem::replace(&mut last, now)));
            total += now;
        }
        (total / 200.0, governor)
    }

    #[test]
    fn the_average_draw_is_the_budget() {
        for budget in [250.0, 400.0, 650.0] {
            let (average, governor) = average_under(budget);
            assert!((average / budget - 1.0).abs() < 0.05, "{average} W under {budget} W");
            assert!(!statuses(&governor)[0].starts_with("cannot"));
        }
        assert_eq!(average_under(900.0).0, 700.0);
    }

    #[test]
    fn a_budget_below_idle_cannot_be_met_but_work_goes_on() {
        let (_, governor) = average_under(50.0);
        assert!(statuses(&governor)[0].starts_with("cannot be met"));
        assert_eq!(governor.slowdown(), 1.0 + LONGEST_REST);
    }

    #[test]
    fn a_hot_device_runs_freely_only_after_cooling_further() {
        let mut governor = Governor::default();
        governor.aim_at(Targets { headroom_celsius: Some(10.0), watts: Some(1.0) });
        let throttled = [11.0, 9.0, 11.0, 12.9, 13.0, 11.0].map(|headroom| {
            governor.observe_heat(1.0, Some(headroom));
            governor.is_throttled()
        });
        assert_eq!(throttled, [false, true, true, true, false, false]);
        governor.observe_heat(HEAT_PATIENCE_SECONDS, Some(0.0));
        assert!(statuses(&governor)[1].starts_with("cannot be met"));
        governor.observe_heat(1.0, None);
        assert!(!governor.is_throttled());
        assert!(statuses(&governor).iter().all(|status| status.starts_with("cannot be measured")));
    }
}
