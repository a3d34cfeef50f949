//! `SET compute.…`

use std::any::Any;
use std::sync::Arc;

use bytesize::ByteSize;
use compute_bridge::Placement;
use datafusion::common::config::{ConfigEntry, ConfigExtension, ConfigOptions, ExtensionOptions};
use datafusion::common::{Result, internal_err, plan_datafusion_err, plan_err};
use datafusion::execution::SessionState;

use super::engine::Engine;
use super::execution::{Execution, ExecutionSlot};
use super::kernels::Kernels;
use crate::cluster::Worker;
use crate::types::OrFail;

/// Either gives a limit or a target its default back.
const UNSET: [&str; 2] = ["auto", "none"];
const USUAL_RECALL: f64 = 0.95;
const USUAL_DISTRIBUTE_ABOVE: usize = 4 << 20;

#[derive(Debug, Clone)]
pub(crate) struct Settings {
    engine: Arc<Engine>,
    kernels: Kernels,
    lowering: bool,
    recall: f64,
    workers: Arc<[Arc<Worker>]>,
    distribute_above: usize,
    /// Set for the queries of a statement that workers may take part in.
    allows_workers: bool,
}

impl Settings {
    pub fn new(engine: Arc<Engine>) -> Self {
        Self {
            engine,
            kernels: Kernels::default(),
            lowering: true,
            recall: USUAL_RECALL,
            workers: Arc::default(),
            distribute_above: USUAL_DISTRIBUTE_ABOVE,
            allows_workers: false,
        }
    }

    pub fn kernels(options: &ConfigOptions) -> Kernels {
        options
            .extensions
            .get::<Self>()
            .map(|settings| settings.kernels.clone())
            .unwrap_or_default()
    }

    pub fn slot(options: &ConfigOptions) -> ExecutionSlot {
        Self::kernels(options).slot
    }

    pub fn engine(options: &ConfigOptions) -> Result<Arc<Engine>> {
        match options.extensions.get::<Self>() {
            Some(settings) => Ok(settings.engine.clone()),
            None => internal_err!("the session has no compute settings"),
        }
    }

    /// Gives `state`, which will plan one statement, a slot of its own with `execution` in it.
    pub fn start(state: &mut SessionState, execution: Arc<Execution>) {
        if let Some(settings) = state.config_mut().options_mut().extensions.get_mut::<Self>() {
            settings.kernels.slot = ExecutionSlot::default();
            settings.kernels.slot.set(execution);
        }
        // Functions are given the options as they were at the start.
        state.mark_start_execution();
    }

    pub fn workers(options: &ConfigOptions) -> Arc<[Arc<Worker>]> {
        options.extensions.get::<Self>().map(|it| it.workers.clone()).unwrap_or_default()
    }

    /// Whether the plans that `state` makes from now on may use the workers, if there are any.
    pub fn allow_workers(state: &mut SessionState, is_allowed: bool) {
        if !Self::workers(state.config_options()).is_empty()
            && let Some(settings) = state.config_mut().options_mut().extensions.get_mut::<Self>()
        {
            settings.allows_workers = is_allowed;
        }
    }

    /// The bytes from which a part of the plan goes to the workers. `None` if none does.
    pub fn distributes_above(options: &ConfigOptions) -> Option<usize> {
        options
            .extensions
            .get::<Self>()
            .filter(|it| it.allows_workers)
            .map(|it| it.distribute_above)
    }

    pub fn recall(options: &ConfigOptions) -> f64 {
        options.extensions.get::<Self>().map_or(USUAL_RECALL, |settings| settings.recall)
    }

    pub fn lowering(options: &ConfigOptions) -> bool {
        options.extensions.get::<Self>().is_none_or(|settings| settings.lowering)
    }
}

/// With a unit, if that loses nothing.
fn exact_size(bytes: usize) -> String {
    let size = ByteSize(bytes as u64);
    let texts = [size.display().si().to_string(), size.display().iec().to_string()];
    texts.into_iter().find(|text| text.parse() == Ok(size)).unwrap_or_else(|| format!("{bytes} B"))
}

impl ConfigExtension for Settings {
    const PREFIX: &'static str = "compute";
}

impl ExtensionOptions for Settings {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }

    fn cloned(&self) -> Box<dyn ExtensionOptions> {
        Box::new(self.clone())
    }

    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let expected = |what| plan_datafusion_err!("compute.{key} must be {what}, not {value:?}");
        let given =
            Some(value).filter(|value| !UNSET.iter().any(|word| value.eq_ignore_ascii_case(word)));
        let bytes = || {
            let parse = |text: &str| usize::try_from(text.trim().parse::<ByteSize>().ok()?.0).ok();
            given
                .map(|text| {
                    parse(text).ok_or_else(|| expected("a size such as '512MB', or 'auto'"))
                })
                .transpose()
        };
        let number = |least: f64, what| {
            let parse = |text: &str| {
                text.parse().ok().filter(|number| (least..f64::INFINITY).contains(number))
            };
            given.map(|text| parse(text).ok_or_else(|| expected(what))).transpose()
        };
        let bridge = &self.engine.bridge;
        match key {
            "device" => {
                let device = value.parse().map_err(|_| expected("auto, cpu or gpu"))?;
                if device == Placement::Gpu {
                    bridge.open_gpu().or_fail()?;
                }
                self.kernels.placement = device;
            }
            "adapter" => {
                bridge.set_adapter(given).or_fail()?;
                if self.kernels.placement == Placement::Gpu {
                    bridge.open_gpu().or_fail()?;
                }
            }
            "lowering" => {
                self.lowering =
                    value.to_ascii_lowercase().parse().map_err(|_| expected("true or false"))?
            }
            "recall" => {
                let what = "a number above 0 and up to 1";
                let recall = number(f64::MIN_POSITIVE, what)?.unwrap_or(USUAL_RECALL);
                self.recall = Some(recall).filter(|&it| it <= 1.0).ok_or_else(|| expected(what))?;
            }
            "threads" => bridge
                .set_threads(value.parse().map_err(|_| expected("a whole number"))?)
                .or_fail()?,
            "workers" => self.workers = Worker::list(given.unwrap_or_default())?.into(),
            "distribute_above" => {
                self.distribute_above = bytes()?.unwrap_or(USUAL_DISTRIBUTE_ABOVE)
            }
            "vram_budget" => bridge.set_vram_budget(bytes()?),
            "memory_limit" => self.engine.memory.set(bytes()?),
            "power_budget_watts" => {
                let watts = number(f64::MIN_POSITIVE, "a number above 0, or 'none'")?;
                bridge.set_targets(|targets| targets.watts = watts);
            }
            "thermal_headroom_c" => {
                let celsius = number(0.0, "a number from 0, or 'none'")?;
                bridge.set_targets(|targets| targets.headroom_celsius = celsius);
            }
            _ => {
                let known: Vec<_> = self.entries().into_iter().map(|entry| entry.key).collect();
                return plan_err!(
                    "there is no setting compute.{key}; there are {}",
                    known.join(", ")
                );
            }
        }
        Ok(())
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        let entry = |key, value: String, description| ConfigEntry {
            key: format!("{}.{key}", Self::PREFIX),
            value: Some(value),
            description,
        };
        let size = |bytes: Option<usize>| bytes.map_or("auto".into(), exact_size);
        let number =
            |target: Option<f64>| target.map_or("none".into(), |number| number.to_string());
        let Engine { bridge, memory, .. } = &*self.engine;
        vec![
            entry(
                "device",
                self.kernels.placement.to_string(),
                "Where kernels run: auto, cpu or gpu",
            ),
            entry("adapter", bridge.adapter().unwrap_or("auto".into()), "Which GPU, by its name"),
            entry(
                "lowering",
                self.lowering.to_string(),
                "Whether joins and aggregates may be rewritten to kernels",
            ),
            entry(
                "recall",
                self.recall.to_string(),
                "The share of the true rows that APPROX finds on average",
            ),
            entry(
                "workers",
                Vec::from_iter(self.workers.iter().map(ToString::to_string)).join(", "),
                "The addresses of the workers that share queries",
            ),
            entry(
                "distribute_above",
                exact_size(self.distribute_above),
                "How much a query must read to go to the workers",
            ),
            entry("threads", bridge.threads().to_string(), "The number of CPU threads for kernels"),
            entry("vram_budget", size(bridge.vram_budget()), "The most GPU memory in use"),
            entry(
                "memory_limit",
                size(memory.setting()),
                "The most host memory that queries reserve",
            ),
            entry(
                "power_budget_watts",
                number(bridge.targets().watts),
                "The highest average draw of each device",
            ),
            entry(
                "thermal_headroom_c",
                number(bridge.targets().headroom_celsius),
                "How far below its limit each device stays",
            ),
        ]
    }
}
