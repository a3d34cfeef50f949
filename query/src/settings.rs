//! `SET compute.…`

use std::any::Any;
use std::sync::Arc;

use compute_bridge::Placement;
use datafusion::common::config::{ConfigEntry, ConfigExtension, ConfigOptions, ExtensionOptions};
use datafusion::common::{Result, plan_datafusion_err, plan_err};

use crate::engine::{Engine, OrFail};
use crate::files::FileSettings;

/// What RESET gives `name`, if it is one of gemmdb's settings.
pub(crate) fn default_of(name: &str) -> Option<String> {
    let defaults = [Settings::new(Arc::default()).entries(), FileSettings::default().entries()];
    defaults.into_iter().flatten().find(|entry| entry.key == name)?.value
}

#[derive(Debug, Clone)]
pub(crate) struct Settings {
    engine: Arc<Engine>,
    device: Placement,
    lowering: bool,
}

impl Settings {
    pub fn new(engine: Arc<Engine>) -> Self {
        Self { engine, device: Placement::Auto, lowering: true }
    }

    pub fn device(options: &ConfigOptions) -> Placement {
        options.extensions.get::<Self>().map_or(Placement::Auto, |settings| settings.device)
    }

    pub fn lowering(options: &ConfigOptions) -> bool {
        options.extensions.get::<Self>().is_none_or(|settings| settings.lowering)
    }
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
        match key {
            "device" => {
                let device = value.parse().map_err(|_| expected("auto, cpu or gpu"))?;
                if device == Placement::Gpu {
                    self.engine.bridge.open_gpu().or_fail()?;
                }
                self.device = device;
            }
            "lowering" => {
                self.lowering =
                    value.to_ascii_lowercase().parse().map_err(|_| expected("true or false"))?
            }
            "threads" => self
                .engine
                .bridge
                .set_threads(value.parse().map_err(|_| expected("a whole number"))?)
                .or_fail()?,
            _ => {
                return plan_err!(
                    "there is no setting compute.{key}; there are compute.device, compute.lowering and compute.threads"
                );
            }
        }
        Ok(())
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        let entry = |key, value: &dyn ToString, description| ConfigEntry {
            key: format!("{}.{key}", Self::PREFIX),
            value: Some(value.to_string()),
            description,
        };
        vec![
            entry("device", &self.device, "Where kernels run: auto, cpu or gpu"),
            entry(
                "lowering",
                &self.lowering,
                "Whether joins and aggregates may be rewritten to kernels",
            ),
            entry(
                "threads",
                &self.engine.bridge.threads(),
                "The number of CPU threads for kernels",
            ),
        ]
    }
}
