//! Feeds a device's governor from its sensors, on a thread that runs only while there is work.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use platform::{Reading, Sensor};

use super::governor::{Governor, LONGEST_REST};
use super::{Budget, Targets};
use crate::backend::cancel::Cancel;
use crate::backend::device::Device;

const PERIOD_WITH_TARGETS: Duration = Duration::from_millis(25);
const PERIOD_WITHOUT: Duration = Duration::from_millis(250);
/// The thread ends this long after the last work.
const LINGER: Duration = Duration::from_secs(5);
/// An energy counter that stands still for longer has not just missed its own next step.
const LONGEST_COUNTER_STEP: Duration = Duration::from_secs(1);
/// Long enough for an energy counter to step twice.
const FIRST_READING: Duration = Duration::from_millis(300);
const REST_SLICE: Duration = Duration::from_millis(2);

#[derive(Debug)]
pub(crate) struct Monitor {
    sensor: Option<Arc<dyn Sensor>>,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    governor: Governor,
    /// When the thread started, if it runs.
    watched_since: Option<Instant>,
    last_work: Instant,
    rests_until: Instant,
    celsius: Option<f64>,
    /// The smoothed draw, integrated up to the instant.
    meter: (Instant, f64),
}

impl Monitor {
    pub fn new(sensor: Option<Arc<dyn Sensor>>, targets: Targets) -> Arc<Self> {
        let now = Instant::now();
        let mut governor = Governor::default();
        governor.aim_at(targets);
        let state = State {
            governor,
            watched_since: None,
            last_work: now,
            rests_until: now,
            celsius: None,
            meter: (now, 0.0),
        };
        Arc::new(Self { sensor, state: Mutex::new(state) })
    }

    pub fn aim_at(self: &Arc<Self>, targets: Targets) {
        self.state.lock().governor.aim_at(targets);
        self.watch();
    }

    pub fn source(&self) -> Option<&'static str> {
        self.sensor.as_ref().map(|sensor| sensor.source())
    }

    pub fn slowdown(&self) -> f64 {
        self.state.lock().governor.slowdown()
    }

    /// Whether chunks of work need to be timed and paced at all.
    pub fn is_governing(&self) -> bool {
        self.sensor.is_some() && self.state.lock().governor.targets != Targets::default()
    }

    /// A meter whose rise over some time is the energy that the whole device used in it.
    pub fn joules(&self) -> Option<f64> {
        let state = self.state.lock();
        Some(state.meter.1 + state.governor.watts? * state.meter.0.elapsed().as_secs_f64())
    }

    /// Waits as long as the last chunks of work owe, if the device is throttled.
    pub fn rest(&self, cancel: &Cancel) -> Duration {
        let started = Instant::now();
        let mut rested = Duration::ZERO;
        loop {
            let state = self.state.lock();
            let left = state.rests_until.saturating_duration_since(Instant::now());
            if left.is_zero() || !state.governor.is_throttled() || cancel.is_set() {
                return rested;
            }
            drop(state);
            std::thread::sleep(left.min(REST_SLICE));
            rested = started.elapsed();
        }
    }

    pub fn note_chunk(&self, worked: Duration, rested: Duration) {
        let mut state = self.state.lock();
        let now = Instant::now();
        state.governor.note_chunk(worked.as_secs_f64(), rested.as_secs_f64());
        (state.last_work, state.rests_until) =
            (now, state.rests_until.max(now + worked.mul_f64(LONGEST_REST)));
    }

    /// The draw and the temperature. It may take a moment, if nobody was watching.
    pub fn read(self: &Arc<Self>) -> (Option<f64>, Option<f64>) {
        if let Some(since) = self.watch() {
            std::thread::sleep((PERIOD_WITHOUT + FIRST_READING).saturating_sub(since.elapsed()));
        }
        let state = self.state.lock();
        (state.governor.watts, state.celsius)
    }

    pub fn budgets(self: &Arc<Self>, device: Device) -> [Budget; 2] {
        self.read();
        self.state.lock().governor.budgets(device)
    }

    /// Keeps the sensors watched for a while, and says since when they are.
    pub fn watch(self: &Arc<Self>) -> Option<Instant> {
        let (sensor, mut state) = (self.sensor.clone()?, self.state.lock());
        state.last_work = Instant::now();
        if state.watched_since.is_none() {
            let monitor = Arc::downgrade(self);
            let watch = move || {
                let mut sampler = Sampler { last: Instant::now(), counter: None };
                while let Some(period) =
                    monitor.upgrade().and_then(|monitor| sampler.take(sensor.read(), &monitor))
                {
                    std::thread::sleep(period);
                }
            };
            let thread = std::thread::Builder::new().name("gemmdb-sensors".into()).spawn(watch);
            state.watched_since = thread.ok().map(|_| state.last_work);
        }
        state.watched_since
    }
}

struct Sampler {
    last: Instant,
    /// When the energy counter last moved, and to what.
    counter: Option<(Instant, f64)>,
}

impl Sampler {
    /// Gives the time to the next reading, if there is to be one.
    fn take(&mut self, reading: Reading, monitor: &Monitor) -> Option<Duration> {
        let mut state = monitor.state.lock();
        let now = Instant::now();
        let seconds = (now - std::mem::replace(&mut self.last, now)).as_secs_f64();
        let used = state.governor.watts.unwrap_or(0.0) * (now - state.meter.0).as_secs_f64();
        (state.meter, state.celsius) = ((now, state.meter.1 + used), reading.celsius);
        state.governor.observe_heat(seconds, reading.headroom_celsius);
        match (reading.joules, self.counter) {
            (None, _) => state.governor.observe_power(seconds, reading.watts),
            (Some(joules), None) => self.counter = Some((now, joules)),
            (Some(joules), Some((then, before)))
                if joules != before || now - then > LONGEST_COUNTER_STEP =>
            {
                let seconds = (now - then).as_secs_f64();
                state
                    .governor
                    .observe_power(seconds, (joules > before).then(|| (joules - before) / seconds));
                self.counter = Some((now, joules));
            }
            _ => {}
        }
        // A throttled device is watched until it recovers, though its work has moved elsewhere.
        if now - state.last_work > LINGER && !state.governor.is_throttled() {
            state.governor.observe_power(0.0, None);
            state.watched_since = None;
            return None;
        }
        Some(if state.governor.targets == Targets::default() || now - state.last_work > LINGER {
            PERIOD_WITHOUT
        } else {
            PERIOD_WITH_TARGETS
        })
    }
}
